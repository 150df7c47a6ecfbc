// The Python extension. jaxgemm/_native.pyi documents it.
#include <cuda_runtime_api.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/conv.h"
#include "api/fitting.h"
#include "api/gemm.h"
#include "api/grouped.h"
#include "api/instances.h"
#include "api/kernel_counts.h"
#include "api/launch.h"
#include "api/plan_cache.h"
#include "api/prepare.h"
#include "api/quantize.h"
#include "core/text.h"
#include "plan/cost_model.h"
#include "plan/explanation.h"
#include "problem/conv_view.h"
#include "problem/grouped_problem.h"
#include "runtime/cuda_error.h"
#include "runtime/device_query.h"
#include "runtime/fork.h"
#include "runtime/launch_kernel.h"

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
  std::string kernel, reason;
  std::map<std::string, std::string> rejected;
  std::map<std::string, double> estimates;
  int64_t m, n, k, batch;
  int64_t workspace_bytes, shared_bytes, split_k;
  std::string_view reduction;
  std::pair<int64_t, int64_t> exact_tiles;
  MatrixView view;
  Request request;
};

std::optional<LabelledBuffer> as_buffer(const Operand* operand) {
  if (!operand) return std::nullopt;
  Twins twins{static_cast<int>(operand->twins.size())};
  if (operand->twins.size() > std::size(twins.addresses))
    refuse("an operand has ", twins.count, " twins, but the limit is 2");
  std::ranges::copy(operand->twins, twins.addresses);
  return LabelledBuffer{parse_dtype(operand->dtype), operand->address, operand->shape,
                        operand->axes, twins};
}

MatrixView view_of(const Problem& problem, const Grouping* grouping) {
  return view_as_matrices(grouping ? grouped_problem(problem, *grouping) : problem);
}

std::string launch_and_wait(const MatrixView& view, const Request& request, uintptr_t workspace) {
  const Plan plan = cached_plan(view, current_device(), request);
  launch(plan, view, workspace, nullptr);
  check_cuda(cudaStreamSynchronize(nullptr), "run the kernel");
  return plan.kernel->name;
}

// XLA decides where a result lies, so tests of its alignment and its surroundings come this way.
std::string launch_at(const Operand& a, const Operand& b, const Operand& d, const Operand* c,
                      const Operand* bias, const Operand* scale, const Operand* zero,
                      const Operand* a_scale, const Operand* b_scale,
                      const std::vector<int64_t>& blocks, int64_t packed_label,
                      const std::string& packed_type, const std::string& activation,
                      const std::string& precision, const std::string& glob, int64_t split_k,
                      uintptr_t workspace, int64_t workspace_bytes, const Grouping* grouping) {
  const MatrixView view =
      view_of(make_problem({as_buffer(&a),
                            as_buffer(&b),
                            as_buffer(c),
                            as_buffer(&d),
                            {},
                            {},
                            as_buffer(bias),
                            {},
                            as_buffer(scale),
                            as_buffer(zero),
                            as_buffer(a_scale),
                            as_buffer(b_scale)},
                           /*alpha=*/1, /*beta=*/1, {blocks, packed_label, packed_type},
                           parse_activation(activation), parse_precision(precision)),
              grouping);
  return launch_and_wait(view, {glob, split_k, false, workspace_bytes}, workspace);
}

// `sizes` are M, N, K and the batch.
PlanReport report_of(const MatrixView& view, const Device& device, const Request& request,
                     std::array<int64_t, 4> sizes) {
  const auto [plan, reason, verdicts] = explain_plan(view, device, kernels_for(view), request);
  PlanReport report{plan.kernel ? plan.kernel->name : "",
                    reason,
                    {},
                    {},
                    sizes[0],
                    sizes[1],
                    sizes[2],
                    sizes[3],
                    plan.workspace.bytes(),
                    plan.shared_bytes(),
                    plan.order.split.slices(),
                    name_of(plan.order.split.reduction),
                    {plan.workspace.flags_offset(), plan.workspace.flag_bytes / sizeof(uint32_t)},
                    view,
                    request};
  for (const Verdict& verdict : verdicts) {
    if (verdict.kernel != plan.kernel) report.rejected[verdict.kernel->name] = verdict.why_not;
    if (verdict.plan.kernel) report.estimates[verdict.kernel->name] = verdict.plan.microseconds;
  }
  return report;
}

PlanReport report_plan(const Operand& a, const Operand& b, const Operand& d, const Operand* c,
                       const Operand* alpha, const Operand* beta, const Operand* bias,
                       const Operand* index, const Operand* scale, const Operand* zero,
                       const Operand* a_scale, const Operand* b_scale,
                       const std::vector<int64_t>& blocks, int64_t packed_label,
                       const std::string& packed_type, const std::string& activation,
                       const std::string& precision, bool gated, bool saves, const Device& device,
                       const std::string& glob, int64_t split_k, bool batch_invariant,
                       std::optional<int64_t> workspace_bytes, double share,
                       const Grouping* grouping) {
  LabelledBuffers buffers{as_buffer(&a),   as_buffer(&b),      as_buffer(c),
                          as_buffer(&d),   as_buffer(alpha),   as_buffer(beta),
                          as_buffer(bias), as_buffer(index),   as_buffer(scale),
                          as_buffer(zero), as_buffer(a_scale), as_buffer(b_scale)};
  for (Role role : {kB, kScale, kZero}) {
    if (gated && buffers[role]) buffers[role]->twins.count = 1;
  }
  if (saves) buffers[kD]->twins.count = 1 + gated;
  const Problem problem =
      make_problem(buffers, /*alpha=*/1, /*beta=*/1, {blocks, packed_label, packed_type},
                   parse_activation(activation), parse_precision(precision));
  Request request{glob, split_k, batch_invariant};
  request.share = share;
  if (workspace_bytes) request.workspace_bytes = *workspace_bytes;
  return report_of(
      view_of(problem, grouping), device, request,
      {extent(problem.m), extent(problem.n), extent(problem.k), extent(problem.batch)});
}

MatrixView view_of(const Operand& x, const Operand& w, const Operand& y, const Window& window) {
  return view_convolution(*as_buffer(&x), *as_buffer(&w), *as_buffer(&y), window);
}

PlanReport report_conv(const Operand& x, const Operand& w, const Operand& y, const Window& window,
                       const Device& device, const std::string& glob) {
  const MatrixView view = view_of(x, w, y, window);
  return report_of(
      view, device, {glob},
      {view.m.size, view.n.size, view.k.size * extent(view.outer_k), extent(view.batch)});
}

std::string launch_conv_at(const Operand& x, const Operand& w, const Operand& y,
                           const Window& window, const std::string& glob) {
  return launch_and_wait(view_of(x, w, y, window), {glob}, 0);
}

std::string version_text(int version) { return text(version / 1000, ".", version % 1000 / 10); }

nb::capsule capsule_of(XLA_FFI_Handler* handler) {
  return nb::capsule(reinterpret_cast<void*>(handler));
}

nb::dict stages_of(XLA_FFI_Handler* prepare, XLA_FFI_Handler* execute) {
  nb::dict stages;
  stages["prepare"] = capsule_of(prepare);
  stages["execute"] = capsule_of(execute);
  return stages;
}

nb::dict targets_of(nb::handle gemm, nb::handle grouped, nb::handle conv, nb::handle quantize) {
  nb::dict targets;
  targets["jaxgemm_gemm"] = gemm;
  targets["jaxgemm_grouped"] = grouped;
  targets["jaxgemm_conv"] = conv;
  targets["jaxgemm_quantize"] = quantize;
  return targets;
}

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
  static constexpr auto tiled = [](Spec k) { return k.family != Family::kReference; };
  nb::class_<KernelSpec>(m, "Kernel")
      .def_ro("name", &KernelSpec::name)
      .def_prop_ro("family", &family_name)
      .def_ro("instance", &KernelSpec::instance)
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
      .def_prop_ro(
          "narrow",
          [](Spec k) {
            if (k.threadblock.codes == Codes::kBytes) return "bytes";
            return !k.takes_codes() ? "" : k.mixed.widening == Widening::kAny ? "any" : "packed";
          })
      .def_prop_ro(
          "layout",
          [](Spec k) { return k.has_one_layout() ? layout_name(k.a_major, k.b_major) : ""; })
      .def_prop_ro("tile",
                   [](Spec k) {
                     return tiled(k) ? nb::make_tuple(k.tile.m, k.tile_n, k.depth())
                                     : nb::make_tuple(1, 1, 1);
                   })
      .def_prop_ro("cluster", [](Spec k) { return nb::make_tuple(k.cluster.m, k.cluster.n); })
      .def_prop_ro("ragged",
                   [](Spec k) {
                     constexpr const char* kNames[2][2] = {{"", "depth"}, {"rows", "any"}};
                     return kNames[k.takes(Ragged::kRows)][k.takes(Ragged::kDepth)];
                   })
      .def_ro("alignment_bytes", &KernelSpec::alignment_bytes);
  m.def("kernels", [] { return std::vector(all_kernels().begin(), all_kernels().end()); });
  m.def("grouped_kernels",
        [] { return std::vector(grouped_kernels().begin(), grouped_kernels().end()); });
  m.def("conv_kernels", [] { return std::vector(conv_kernels().begin(), conv_kernels().end()); });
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
  nb::class_<PlanReport>(m, "Plan")
      .def_ro("kernel", &PlanReport::kernel)
      .def_ro("reason", &PlanReport::reason)
      .def_ro("rejected", &PlanReport::rejected)
      .def_ro("estimates", &PlanReport::estimates)
      .def_ro("m", &PlanReport::m)
      .def_ro("n", &PlanReport::n)
      .def_ro("k", &PlanReport::k)
      .def_ro("batch", &PlanReport::batch)
      .def_ro("workspace_bytes", &PlanReport::workspace_bytes)
      .def_ro("shared_bytes", &PlanReport::shared_bytes)
      .def_ro("split_k", &PlanReport::split_k)
      .def_ro("reduction", &PlanReport::reduction)
      .def_ro("exact_tiles", &PlanReport::exact_tiles);
  m.def("plan_conv", &report_conv, nb::kw_only(), "x"_a, "w"_a, "y"_a, "window"_a, "device"_a,
        "kernel"_a = "");
  m.def("plan", &report_plan, nb::kw_only(), "a"_a, "b"_a, "d"_a, "c"_a = nb::none(),
        "alpha"_a = nb::none(), "beta"_a = nb::none(), "bias"_a = nb::none(),
        "index"_a = nb::none(), "scale"_a = nb::none(), "zero"_a = nb::none(),
        "a_scale"_a = nb::none(), "b_scale"_a = nb::none(), "blocks"_a = std::vector<int64_t>{},
        "packed_label"_a = -1, "packed_type"_a = "", "activation"_a = "", "precision"_a = "full",
        "gated"_a = false, "saves"_a = false, "device"_a, "kernel"_a = "", "split_k"_a = 0,
        "batch_invariant"_a = false, "workspace_bytes"_a = nb::none(), "share"_a = 1.0,
        "grouping"_a = nb::none());
}

void export_fitting(nb::module_& m) {
  nb::class_<Candidate>(m, "Candidate").def_ro("name", &Candidate::name);
  m.def("candidates", [](const PlanReport& plan, const Device& device) {
    return list_candidates(plan.view, device, plan.request);
  });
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
    return targets_of(stages_of(prepare_gemm_handler(), cuda_gemm_handler()),
                      stages_of(prepare_grouped_handler(), cuda_grouped_handler()),
                      stages_of(prepare_conv_handler(), cuda_conv_handler()),
                      stages_of(prepare_quantize_handler(), cuda_quantize_handler()));
  });
  m.def("cpu_test_handlers", [] {
    return targets_of(capsule_of(cpu_test_gemm_handler()), capsule_of(cpu_test_grouped_handler()),
                      capsule_of(cpu_test_conv_handler()), capsule_of(cpu_test_quantize_handler()));
  });
  m.def("launch_for_test", &launch_at, nb::kw_only(), "a"_a, "b"_a, "d"_a, "c"_a = nb::none(),
        "bias"_a = nb::none(), "scale"_a = nb::none(), "zero"_a = nb::none(),
        "a_scale"_a = nb::none(), "b_scale"_a = nb::none(), "blocks"_a = std::vector<int64_t>{},
        "packed_label"_a = -1, "packed_type"_a = "", "activation"_a = "", "precision"_a = "full",
        "kernel"_a = "", "split_k"_a = 0, "workspace"_a = 0, "workspace_bytes"_a = 0,
        "grouping"_a = nb::none());
  m.def("launch_conv_for_test", &launch_conv_at, nb::kw_only(), "x"_a, "w"_a, "y"_a, "window"_a,
        "kernel"_a = "");
  m.def("kernel_counts", &kernel_counts);
  m.def("kernel_loads", [] {
    const auto [ahead, at_launch] = kernel_loads();
    return std::pair(ahead, at_launch);
  });
}
