#include "api/prepare.h"

#include <set>
#include <tuple>

#include "api/decode.h"
#include "api/instances.h"
#include "api/launch.h"
#include "api/report_errors.h"
#include "passes/quantize.h"
#include "runtime/device_query.h"

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;

// The stage runs in every execution, so each thread remembers what it has loaded on each GPU.
template <auto kLoad, class... Arguments>
void load_once(Arguments... arguments) {
  thread_local std::set<std::tuple<int, Arguments...>> done;
  const std::tuple key(current_ordinal(), arguments...);
  if (done.contains(key)) return;
  kLoad(arguments...);
  done.insert(key);
}

template <auto kTable>
void load_from(DType a, DType b) {
  load_kernels(kTable(), a, b);
}

// By the types alone, since a slice's address, and so the plan, can change within an execution.
template <auto kTable>
void load_for_operands(ffi::RemainingArgs operands, size_t first) {
  const auto type = [&](Role role) {
    return decode_dtype(value_or_throw(operands.get<ffi::AnyBuffer>(first + role)).element_type(),
                        role);
  };
  load_once<load_from<kTable>>(type(kA), type(kB));
}

template <auto kTable>
ffi::Error prepare_product(ffi::RemainingArgs operands) {
  return report_errors([&] { load_for_operands<kTable>(operands, 0); });
}

// Finding where each of several products starts would take longer than trying all neighbours.
ffi::Error prepare_gemm(ffi::RemainingArgs operands, ffi::Dictionary products) {
  return report_errors([&] {
    const size_t end = products.size() > 1 ? operands.size() : 2;
    for (size_t first = 0; first + 1 < end; ++first)
      load_for_operands<all_kernels>(operands, first);
  });
}

ffi::Error prepare_quantize() {
  return report_errors([] { load_once<load_quantize>(); });
}

XLA_FFI_DEFINE_HANDLER(kGemm, prepare_gemm, ffi::Ffi::BindPrepare().RemainingArgs().Attrs());
XLA_FFI_DEFINE_HANDLER(kGrouped, prepare_product<grouped_kernels>,
                       ffi::Ffi::BindPrepare().RemainingArgs());
XLA_FFI_DEFINE_HANDLER(kConv, prepare_product<conv_kernels>,
                       ffi::Ffi::BindPrepare().RemainingArgs());
XLA_FFI_DEFINE_HANDLER(kQuantize, prepare_quantize, ffi::Ffi::BindPrepare());

}  // namespace

XLA_FFI_Handler* prepare_gemm_handler() { return kGemm; }
XLA_FFI_Handler* prepare_grouped_handler() { return kGrouped; }
XLA_FFI_Handler* prepare_conv_handler() { return kConv; }
XLA_FFI_Handler* prepare_quantize_handler() { return kQuantize; }

}  // namespace jaxgemm
