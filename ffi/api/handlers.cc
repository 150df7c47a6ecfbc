#include "api/handlers.h"

#include <mutex>
#include <set>
#include <tuple>

#include "api/decode.h"
#include "api/dispatch.h"
#include "passes/passes.h"
#include "reference/family.h"
#include "reference/reference.h"
#include "runtime/gpu.h"

// A handler built on newer headers stops an older jaxlib's whole backend from starting.
static_assert(XLA_FFI_API_MAJOR == 0 && XLA_FFI_API_MINOR <= 3,
              "build against jaxlib 0.10.2, as pyproject.toml's [build-system] says");

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;

std::mutex counts_mutex;
std::map<std::string, int64_t> counts;

// `prepare` runs in every execution, so each thread remembers what it has loaded on each GPU.
template <auto kLoad, class... Arguments>
void load_once(Arguments... arguments) {
  thread_local std::set<std::tuple<int, Arguments...>> done;
  const std::tuple key(current_ordinal(), arguments...);
  if (done.contains(key)) return;
  kLoad(arguments...);
  done.insert(key);
}

template <Kind kKind>
struct Products {
  // By the types alone, since a slice's address, and so the plan, can change within an execution.
  static void prepare(ffi::RemainingArgs operands, ffi::Dictionary attributes) {
    const auto type = [&](size_t first, Role role) {
      return decode_dtype(value_or_throw(operands.get<ffi::AnyBuffer>(first + role)), role);
    };
    // Finding where each of several products starts would take longer than trying all neighbours.
    const size_t end = count_products(kKind, attributes) > 1 ? operands.size() : 2;
    for (size_t first = 0; first + 1 < end; ++first)
      load_once<load_kernels>(kKind, type(first, kA), type(first, kB));
  }

  static void execute(const Call& call, cudaStream_t stream) {
    std::vector<Product> products = decode_products(kKind, call);
    const std::vector<Plan> plans = plan_each(products, current_device());
    fork_and_join(stream, products.size(), [&](int i, cudaStream_t branch) {
      launch(plans[i], products[i].view, products[i].workspace, branch, products[i].presplit);
    });
  }

  static void execute_on_host(const Call& call) {
    std::vector<Product> products = decode_products(kKind, call);
    plan_each(products, kH100);
    for (const Product& product : products)
      compute_on_host(with_terms(product.view, product.presplit));
  }

  static std::vector<Plan> plan_each(std::vector<Product>& products, const Device& device) {
    std::vector<Plan> plans;
    for (Product& product : products) {
      plans.push_back(cached_plan(product.view, device, product.request, product.presplit));
      const std::lock_guard lock(counts_mutex);
      ++counts[plans.back().kernel->name];
    }
    return plans;
  }
};

bool is_on_hopper() { return current_device().compute_capability == kHopper; }

// No kernel for another card reads the terms, so there it writes none.
struct Presplitting {
  static void prepare(ffi::RemainingArgs, ffi::Dictionary) {
    if (is_on_hopper()) load_once<load_repacking>();
  }

  static void execute(const Call& call, cudaStream_t stream) {
    const Product x = decode_presplitting(call);
    if (is_on_hopper())
      launch_presplitting(x.view, with_terms(x.view, x.presplit), x.presplit.role, stream);
  }

  // Each value stands whole in the place of its terms, where the reference then reads it.
  static void execute_on_host(const Call& call) {
    const Product x = decode_presplitting(call);
    const Role role = x.presplit.role;
    const MatrixView terms = with_terms(x.view, x.presplit);
    const auto element = [&](const MatrixView& view, int64_t line, int64_t k) -> float& {
      const Axis &free = view.free_axis(role), batch = view.outer_axes()[0];
      float* first = reinterpret_cast<float*>(view.tensors[role].address);
      first += line / free.size * batch.stride[role] + line % free.size * free.stride[role];
      return first[k * view.k.stride[role]];
    };
    for (int64_t line = 0; line < extent(terms.batch) * terms.free_axis(role).size; ++line) {
      for (int64_t k = 0; k < terms.k.size; ++k) element(terms, line, k) = element(x.view, line, k);
    }
  }
};

struct Quantize {
  static void prepare(ffi::RemainingArgs, ffi::Dictionary) {
    is_on_hopper() ? load_once<load_quantize>() : load_once<load_reference_quantize>();
  }

  static void execute(const Call& call, cudaStream_t stream) {
    (is_on_hopper() ? launch_quantize : launch_reference_quantize)(decode_quantization(call),
                                                                   stream);
  }

  static void execute_on_host(const Call& call) {
    const ReferenceQuantization job(decode_quantization(call));
    for (int64_t i = 0; i < job.elements(); ++i) job.compute(i);
  }
};

// An exception that reached XLA would abort the process.
constexpr auto reporting_errors(auto stage) {
  return [stage](auto... arguments) {
    try {
      stage(arguments...);
      return ffi::Error::Success();
    } catch (const std::invalid_argument& error) {
      return ffi::Error::InvalidArgument(text("jaxgemm: ", error.what()));
    } catch (const std::exception& error) {
      return ffi::Error::Internal(text("jaxgemm: ", error.what()));
    }
  };
}

template <class Stages>
Target make_target(const char* name) {
  using ffi::Ffi;
  XLA_FFI_DEFINE_HANDLER(kPrepare, reporting_errors(Stages::prepare),
                         Ffi::BindPrepare().RemainingArgs().Attrs());
  XLA_FFI_DEFINE_HANDLER(
      kExecute, reporting_errors([](cudaStream_t stream, auto... call) {
        Stages::execute({call...}, stream);
      }),
      Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().RemainingArgs().RemainingRets().Attrs(),
      {ffi::Traits::kCmdBufferCompatible});
  XLA_FFI_DEFINE_HANDLER(kExecuteOnHost,
                         reporting_errors([](auto... call) { Stages::execute_on_host({call...}); }),
                         Ffi::Bind().RemainingArgs().RemainingRets().Attrs());
  return {name, reinterpret_cast<void*>(kPrepare), reinterpret_cast<void*>(kExecute),
          reinterpret_cast<void*>(kExecuteOnHost)};
}

}  // namespace

std::map<std::string, int64_t> kernel_counts() {
  const std::lock_guard lock(counts_mutex);
  return counts;
}

// Exported programs hold these names.
std::vector<Target> targets() {
  return {make_target<Products<Kind::kPlain>>("jaxgemm_gemm"),
          make_target<Products<Kind::kGrouped>>("jaxgemm_grouped"),
          make_target<Products<Kind::kConvolution>>("jaxgemm_conv"),
          make_target<Presplitting>("jaxgemm_presplit"), make_target<Quantize>("jaxgemm_quantize")};
}

}  // namespace jaxgemm
