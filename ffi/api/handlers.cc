#include "api/handlers.h"

#include <set>
#include <tuple>

#include "api/decode.h"
#include "api/families.h"
#include "api/launch.h"
#include "api/plan_cache.h"
#include "reference/family.h"
#include "reference/quantize.h"
#include "runtime/gpu.h"

// A handler built on newer headers stops an older jaxlib's whole backend from starting.
static_assert(XLA_FFI_API_MAJOR == 0 && XLA_FFI_API_MINOR <= 3,
              "build against jaxlib 0.10.2, as pyproject.toml's [build-system] says");

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;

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
    const std::vector<Product> products = decode_products(kKind, call);
    const std::vector<Plan> plans = plan_each(products, current_device());
    fork_and_join(stream, products.size(), [&](int i, cudaStream_t branch) {
      launch(plans[i], products[i].view, products[i].workspace, branch);
    });
  }

  static void execute_on_host(const Call& call) {
    const std::vector<Product> products = decode_products(kKind, call);
    plan_each(products, kH100);
    for (const Product& product : products) compute_on_host(product.view);
  }

  static std::vector<Plan> plan_each(const std::vector<Product>& products, const Device& device) {
    std::vector<Plan> plans;
    for (const Product& product : products) {
      plans.push_back(cached_plan(product.view, device, product.request));
      count_choice(*plans.back().kernel);
    }
    return plans;
  }
};

struct Quantize {
  static bool is_on_hopper() { return current_device().compute_capability == kHopper; }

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
ffi::Error report_errors(const auto& body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(text("jaxgemm: ", error.what()));
  } catch (const std::exception& error) {
    return ffi::Error::Internal(text("jaxgemm: ", error.what()));
  }
}

template <class Stages>
struct Handlers {
  static ffi::Error prepare(ffi::RemainingArgs operands, ffi::Dictionary attributes) {
    return report_errors([&] { Stages::prepare(operands, attributes); });
  }
  static ffi::Error execute(cudaStream_t stream, ffi::RemainingArgs operands,
                            ffi::RemainingRets results, ffi::Dictionary attributes) {
    return report_errors([&] { Stages::execute({operands, results, attributes}, stream); });
  }
  static ffi::Error execute_on_host(ffi::RemainingArgs operands, ffi::RemainingRets results,
                                    ffi::Dictionary attributes) {
    return report_errors([&] { Stages::execute_on_host({operands, results, attributes}); });
  }

  static Target named(const char* name) {
    using ffi::Ffi;
    XLA_FFI_DEFINE_HANDLER(kPrepare, prepare, Ffi::BindPrepare().RemainingArgs().Attrs());
    XLA_FFI_DEFINE_HANDLER(kExecute, execute,
                           Ffi::Bind()
                               .Ctx<ffi::PlatformStream<cudaStream_t>>()
                               .RemainingArgs()
                               .RemainingRets()
                               .Attrs(),
                           {ffi::Traits::kCmdBufferCompatible});
    XLA_FFI_DEFINE_HANDLER(kExecuteOnHost, execute_on_host,
                           Ffi::Bind().RemainingArgs().RemainingRets().Attrs());
    return {name, kPrepare, kExecute, kExecuteOnHost};
  }
};

}  // namespace

// Exported programs hold these names.
std::vector<Target> targets() {
  return {Handlers<Products<Kind::kPlain>>::named("jaxgemm_gemm"),
          Handlers<Products<Kind::kGrouped>>::named("jaxgemm_grouped"),
          Handlers<Products<Kind::kConvolution>>::named("jaxgemm_conv"),
          Handlers<Quantize>::named("jaxgemm_quantize")};
}

}  // namespace jaxgemm
