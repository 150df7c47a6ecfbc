// The Python extension. jaxgemm/_native.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/dispatch.h"
#include "api/halves.h"
#include "api/handlers.h"
#include "plan/cost_model.h"
#include "plan/planner.h"
#include "reference/family.h"
#include "runtime/gpu.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jaxgemm {
namespace {

struct Operand {
  std::string dtype;
  std::vector<int64_t> shape, axes;
  uintptr_t address;
  std::vector<uintptr_t> twins;
};

struct PlanReport {
  MatrixView view;
  Request request;
  int64_t m, n, k, batch;
  Plan plan{};
  std::string reason{};
  std::map<std::string, std::string> rejected{};
  std::map<std::string, double> estimates{};
  int64_t presplit_bytes = 0;
};

LabelledBuffer as_buffer(const Operand& operand) {
  Twins twins{static_cast<int>(operand.twins.size())};
  if (operand.twins.size() > std::size(twins.addresses))
    refuse("an operand has ", twins.count, " twins, but the limit is 2");
  std::ranges::copy(operand.twins, twins.addresses);
  return {parse_dtype(operand.dtype), operand.address, operand.shape, operand.axes, twins};
}

// A product as `plan` and `launch_for_test` are told of it, by their further keywords.
class Terms {
 public:
  explicit Terms(const nb::kwargs& keywords) : keywords_(keywords) {
    const bool gated = take("gated", false), saves = take("saves", false);
    LabelledBuffers buffers;
    for (const RoleTraits& traits : kRoles) {
      const auto* operand = take<const Operand*>(traits.key, nullptr);
      if (!operand && traits.is_required) throw mistake(traits.key, "is missing");
      if (!operand) continue;
      Twins& twins = buffers[traits.role].emplace(as_buffer(*operand)).twins;
      twins.count = std::max(twins.count, twins_of(traits.role, gated, saves));
    }
    const auto blocks = take<std::vector<int64_t>>("blocks", {});
    const Halves halves{take<int64_t>("halved_label", -1), take("gate_is_second", false)};
    if (halves.exist() && !gated) throw mistake("halved_label", "needs a gated product");
    problem = make_problem(
        buffers, /*alpha=*/1, /*beta=*/1,
        {blocks, take<int64_t>("packed_label", -1), take<std::string_view>("packed_type", "")},
        parse_activation(take<std::string_view>("activation", "")),
        parse_precision(take<std::string_view>("precision", "full")), halves);
    const auto* grouping = take<const Grouping*>("grouping", nullptr);
    view = view_as_matrices(grouping ? grouped_problem(problem, *grouping) : problem);
    for (const auto& [key, value] : keywords) {
      const auto name = nb::cast<std::string_view>(key);
      if (std::ranges::count(known_, name) == 0) throw mistake(name, "is no term of a product");
    }
  }

  Problem problem;
  MatrixView view;

 private:
  static nb::builtin_exception mistake(std::string_view key, const char* fault) {
    return nb::type_error(text("the keyword '", key, "' ", fault).c_str());
  }

  template <class T>
  T take(std::string_view key, T value) {
    known_.push_back(key);
    const nb::object given = keywords_.get(nb::str(key.data(), key.size()), nb::none());
    if (!given.is_none() && !nb::try_cast(given, value)) throw mistake(key, "has the wrong type");
    return value;
  }

  const nb::kwargs& keywords_;
  std::vector<std::string_view> known_;
};

std::string launch_and_wait(const MatrixView& view, const Request& request, uintptr_t workspace) {
  const Plan plan = cached_plan(view, current_device(), request);
  launch(plan, view, workspace, nullptr);
  check_cuda(cudaStreamSynchronize(nullptr), "run the kernel");
  return plan.kernel->name;
}

// XLA decides where a result lies, so tests of its alignment and its surroundings come this way.
std::string launch_at(const std::string& glob, int64_t split_k, uintptr_t workspace,
                      int64_t workspace_bytes, const nb::kwargs& terms) {
  return launch_and_wait(Terms(terms).view, {glob, split_k, false, workspace_bytes}, workspace);
}

PlanReport complete(PlanReport report, const Device& device) {
  const Explanation explanation(report.view, device, kernels_for(report.view.kind()),
                                report.request);
  const Plan& plan = report.plan = explanation.plan;
  report.reason = explanation.reason;
  for (const Verdict& verdict : explanation.verdicts) {
    if (verdict.kernel != plan.kernel) report.rejected[verdict.kernel->name] = verdict.why_not;
    if (verdict.plan.kernel) report.estimates[verdict.kernel->name] = verdict.plan.microseconds;
  }
  return report;
}

// As it is, if its plan cannot read that operand presplit.
PlanReport with_presplit(PlanReport report, const Device& device, std::string_view name) {
  const Role role = role_named(report.view, name);
  const auto plan = reading_presplit(report.plan, report.view, role);
  if (!plan) return report;
  report.plan = *plan;
  report.presplit_bytes = presplit_bytes(report.view, role);
  const MatrixView terms = with_terms(report.view, {role, 0, report.presplit_bytes});
  const double time = plan->kernel->microseconds(*plan, terms, device.part(report.request.share));
  report.estimates[plan->kernel->name] = report.plan.microseconds = time;
  report.reason += text("; with the terms of ", name, " on hand, an estimated ", time, " us");
  return report;
}

PlanReport report_plan(const Device& device, const std::string& glob, int64_t split_k,
                       bool batch_invariant, std::optional<int64_t> workspace_bytes, double share,
                       std::string_view presplit, const nb::kwargs& keywords) {
  const Terms terms(keywords);
  const Problem& problem = terms.problem;
  const Request request{glob, split_k, batch_invariant,
                        workspace_bytes.value_or(Request{}.workspace_bytes), share};
  PlanReport report = complete({terms.view, request, extent(problem.m), extent(problem.n),
                                extent(problem.k), extent(problem.batch)},
                               device);
  return presplit.empty() ? report : with_presplit(report, device, presplit);
}

PlanReport report_conv(const Operand& x, const Operand& w, const Operand& y, const Window& window,
                       const Device& device, const std::string& glob) {
  const MatrixView view = view_convolution(as_buffer(x), as_buffer(w), as_buffer(y), window);
  const int64_t k = view.k.size * extent(view.outer_k);
  const Request request{glob};
  return complete({view, request, view.m.size, view.n.size, k, extent(view.batch)}, device);
}

std::string launch_conv_at(const Operand& x, const Operand& w, const Operand& y,
                           const Window& window, const std::string& glob) {
  return launch_and_wait(view_convolution(as_buffer(x), as_buffer(w), as_buffer(y), window), {glob},
                         0);
}

// What the sweep and the fitter ask of the cost models.
struct Candidate {
  std::string name;  // that forces it, as a request's glob
  std::function<double()> microseconds;
};

// The plans among which the planner chooses by their estimates, in its order.
std::vector<Candidate> list_candidates(const PlanReport& report, const Device& device) {
  struct Query {
    MatrixView view;
    Request request;
    Device device;
    Planner planner{view, device, kernels_for(view.kind()), request};
  };
  const std::shared_ptr<const Query> query(new Query{report.view, report.request, device});
  const Planner& planner = query->planner;
  const Plan best = planner.best();
  std::vector<Candidate> candidates;
  for (const Kernel* kernel : planner.allowed()) {
    if (!best.kernel || planner.tier(*kernel) != planner.tier(*best.kernel)) continue;
    const std::vector<Plan> plans = planner.plans_of(*kernel);
    // An estimate may rest on plans for other problems, so the kernel's plans are made again.
    for (size_t i = 0; i < plans.size(); ++i) {
      candidates.push_back({text(kernel->name, "@", kernel->label(plans[i])), [query, kernel, i] {
                              return query->planner.plans_of(*kernel).at(i).microseconds;
                            }});
    }
  }
  return candidates;
}

// Their estimates with these values of kFittedConstants. Nothing else may plan meanwhile.
std::vector<double> estimates_with(const std::vector<const Candidate*>& candidates,
                                   const std::vector<double>& values) {
  if (values.size() != fitted_values.size())
    refuse("there are ", values.size(), " values for ", fitted_values.size(), " constants");
  struct Restorer {
    const decltype(fitted_values) built = fitted_values;
    ~Restorer() { fitted_values = built; }
  } restorer;
  std::ranges::copy(values, fitted_values.begin());
  std::vector<double> estimates;
  for (const Candidate* candidate : candidates) {
    if (!candidate) refuse("a candidate is None");
    estimates.push_back(candidate->microseconds());
  }
  return estimates;
}

std::string version_text(int version) { return text(version / 1000, ".", version % 1000 / 10); }

void export_devices(nb::module_& m) {
  nb::class_<Device>(m, "Device")
      .def(nb::init<std::string, int, int, int, int64_t, double>(), "name"_a,
           "compute_capability"_a, "sm_count"_a, "shared_memory_bytes"_a, "l2_bytes"_a,
           "memory_bytes_per_second"_a)
      .def_ro("name", &Device::name)
      .def_ro("compute_capability", &Device::compute_capability)
      .def_ro("sm_count", &Device::sm_count)
      .def_ro("shared_memory_bytes", &Device::shared_memory_bytes)
      .def_ro("l2_bytes", &Device::l2_bytes)
      .def_ro("memory_bytes_per_second", &Device::memory_bytes_per_second);
  m.def("known_devices", [] { return kKnownDevices; });
  m.def("query_device", [](int ordinal) { return query_device(ordinal); }, "ordinal"_a);
  m.def("driver_version", [] { return driver_version() ? version_text(driver_version()) : ""; });
}

void export_kernels(nb::module_& m) {
  using Spec = const KernelSpec&;
  static constexpr auto tiled = [](Spec k) { return !k.takes_anything; };
  nb::class_<KernelSpec>(m, "Kernel")
      .def_ro("name", &KernelSpec::name)
      .def_ro("family", &KernelSpec::instruction)
      .def_ro("instance", &KernelSpec::instance)
      .def_prop_ro("code", [](Spec k) { return reinterpret_cast<uintptr_t>(k.entry); })
      .def_ro("architecture", &KernelSpec::min_compute_capability)
      .def_prop_ro("precision", [](Spec k) { return name_of(k.precision); })
      .def_prop_ro("load_bytes",
                   [](Spec k) { return nb::make_tuple(k.load_bytes[kA], k.load_bytes[kB]); })
      .def_prop_ro("dtype", [](Spec k) { return tiled(k) ? jax_name(k.dtype) : ""; })
      .def_prop_ro("dtypes",
                   [](Spec k) {
                     std::vector<std::string_view> names;
                     for (int i = 0; i < kDTypeCount; ++i) {
                       if (tiled(k) && k.takes(DType(i))) names.push_back(jax_name(DType(i)));
                     }
                     return names;
                   })
      .def_prop_ro("narrow",
                   [](Spec k) {
                     constexpr const char* kNames[] = {"", "any", "packed", "bytes"};
                     return kNames[static_cast<int>(k.codes)];
                   })
      .def_prop_ro(
          "layout",
          [](Spec k) { return k.layout ? layout_name((*k.layout)[kA], (*k.layout)[kB]) : ""; })
      .def_prop_ro("tile", [](Spec k) { return nb::make_tuple(k.tile_m, k.tile_n, k.depth); })
      .def_prop_ro("cluster", [](Spec k) { return nb::make_tuple(k.cluster.m, k.cluster.n); })
      .def_prop_ro("ragged",
                   [](Spec k) {
                     constexpr const char* kNames[2][2] = {{"", "depth"}, {"rows", "any"}};
                     return kNames[k.takes(Ragged::kRows)][k.takes(Ragged::kDepth)];
                   })
      .def_ro("alignment_bytes", &KernelSpec::alignment_bytes);
  for (const auto& [name, kind] : {std::pair("kernels", Kind::kPlain),
                                   {"grouped_kernels", Kind::kGrouped},
                                   {"conv_kernels", Kind::kConvolution}})
    m.def(name, [kind] {
      std::vector<KernelSpec> specs;
      for (const auto& kernel : kernels_for(kind)) specs.push_back(*kernel);
      return specs;
    });
  m.attr("MOST_CONV_STEP") = kMostConvStep;
  m.attr("MOST_CONV_EXTENT") = kMostConvExtent;
  m.attr("MOST_RAGGED_ROWS") = kMostRaggedRows;
  m.attr("REFERENCE_KERNEL") = kReferenceKernel;
  m.attr("STACK_LABEL") = kStackLabel;
  m.attr("MOST_PRODUCTS") = kMostBranches;
  m.attr("CUDA_VERSION") = version_text(CUDART_VERSION);
  m.attr("ARCHITECTURES") = std::vector<std::string>{JAXGEMM_ARCHITECTURES};
}

void export_planner(nb::module_& m) {
  nb::class_<Operand>(m, "Operand")
      .def(nb::init<std::string, std::vector<int64_t>, std::vector<int64_t>, uintptr_t,
                    std::vector<uintptr_t>>(),
           "dtype"_a, "shape"_a, "axes"_a, "address"_a = 0, "twins"_a = std::vector<uintptr_t>{});
  nb::class_<Grouping>(m, "Grouping")
      .def(nb::new_(&make_grouping), "ragged"_a, "batch"_a, "all_groups"_a, "groups"_a,
           "sizes_address"_a = 0, "offset_address"_a = 0);
  using Integers = std::vector<int64_t>;
  nb::class_<Window>(m, "Window")
      .def(nb::init<Integers, Integers, Integers, Integers, bool, bool>(), nb::kw_only(),
           "strides"_a, "input_dilation"_a, "tap_dilation"_a, "padding"_a, "flips"_a,
           "contracts_last"_a);
  using Report = const PlanReport&;
  nb::class_<PlanReport>(m, "Plan")
      .def_prop_ro("kernel", [](Report r) { return r.plan.kernel ? r.plan.kernel->name : ""; })
      .def_ro("reason", &PlanReport::reason)
      .def_ro("rejected", &PlanReport::rejected)
      .def_ro("estimates", &PlanReport::estimates)
      .def_ro("presplit_bytes", &PlanReport::presplit_bytes)
      .def_ro("m", &PlanReport::m)
      .def_ro("n", &PlanReport::n)
      .def_ro("k", &PlanReport::k)
      .def_ro("batch", &PlanReport::batch)
      .def_prop_ro("workspace_bytes", [](Report r) { return r.plan.workspace.bytes(); })
      .def_prop_ro("shared_bytes", [](Report r) { return r.plan.shared_bytes(); })
      .def_prop_ro("split_k", [](Report r) { return r.plan.order.split.slices(); })
      .def_prop_ro("reduction", [](Report r) { return name_of(r.plan.order.split.reduction); })
      .def_prop_ro("exact_tiles", [](Report r) {
        const WorkspaceLayout& all = r.plan.workspace;
        return std::pair(all.offset(all.kFlags), all.sizes[all.kFlags] / sizeof(uint32_t));
      });
  m.def("plan_conv", &report_conv, nb::kw_only(), "x"_a, "w"_a, "y"_a, "window"_a, "device"_a,
        "kernel"_a = "");
  m.def("plan", &report_plan, nb::kw_only(), "device"_a, "kernel"_a = "", "split_k"_a = 0,
        "batch_invariant"_a = false, "workspace_bytes"_a = nb::none(), "share"_a = 1.0,
        "presplit"_a = "", "terms"_a);
  nb::list roles;
  for (const RoleTraits& traits : kRoles) {
    if (traits.role != kD) roles.append(traits.key);
  }
  m.attr("ROLES") = nb::tuple(roles);
}

void export_fitting(nb::module_& m) {
  nb::class_<Candidate>(m, "Candidate").def_ro("name", &Candidate::name);
  m.def("candidates", &list_candidates);
  m.def("estimates", &estimates_with);
  m.def("fitted_constants", [] {
    nb::dict constants;
    for (const auto& [model, name, value] : kFittedConstants)
      constants[text(model, ".", name).c_str()] = value;
    return constants;
  });
}

}  // namespace
}  // namespace jaxgemm

NB_MODULE(_native, m) {
  using namespace jaxgemm;
  nb::set_leak_warnings(false);  // cached devices outlive the interpreter
  export_devices(m);
  export_kernels(m);
  export_planner(m);
  export_fitting(m);
  m.def("cuda_handlers", [] {
    std::map<std::string, std::map<std::string, nb::capsule>> stages;
    for (const Target& target : targets())
      stages[target.name] = {{"prepare", nb::capsule(target.prepare)},
                             {"execute", nb::capsule(target.execute)}};
    return stages;
  });
  m.def("cpu_test_handlers", [] {
    nb::dict handlers;
    for (const Target& target : targets())
      handlers[target.name] = nb::capsule(target.execute_on_host);
    return handlers;
  });
  m.def("launch_for_test", &launch_at, nb::kw_only(), "kernel"_a = "", "split_k"_a = 0,
        "workspace"_a = 0, "workspace_bytes"_a = 0, "terms"_a);
  m.def("launch_conv_for_test", &launch_conv_at, nb::kw_only(), "x"_a, "w"_a, "y"_a, "window"_a,
        "kernel"_a = "");
  m.def("kernel_counts", &kernel_counts);
  m.def("kernel_loads", &kernel_loads);
}
