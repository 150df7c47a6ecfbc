#include "api/conv.h"

#include "api/binding.h"
#include "api/decode.h"
#include "api/kernel_counts.h"
#include "api/launch.h"
#include "api/plan_cache.h"
#include "api/report_errors.h"
#include "device/element.h"
#include "runtime/device_query.h"

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;

Planned plan_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Dictionary attributes, const Device& device) {
  const MatrixView view = CallDecoder(operands, results).next_convolution(attributes);
  const Plan plan = cached_plan(
      view, device, {std::string(value_or_throw(attributes.get<std::string_view>("kernel")))});
  count_choice(*plan.kernel);
  return {view, plan, 0};
}

ffi::Error conv_on_cuda(cudaStream_t stream, ffi::RemainingArgs operands,
                        ffi::RemainingRets results, ffi::Dictionary attributes) {
  return report_errors([&] {
    const auto [view, plan, workspace] = plan_call(operands, results, attributes, current_device());
    launch(plan, view, workspace, stream);
  });
}

float sum_taps(const MatrixView& view, const Convolution::Phase& phase,
               const Convolution::Pixel& at, int64_t output) {
  const Convolution& conv = view.convolution;
  const Tensor &x = view.tensors[kA], &w = view.tensors[kB];
  float sum = 0;
  for (uint32_t tap = 0; tap < phase.taps(); ++tap) {
    const uint32_t down = tap / phase.x.taps, across = tap % phase.x.taps;
    const int64_t pixel = conv.input_pixel(phase, at, down, across);
    const int64_t first = conv.tap(phase, down, across) * view.outer_k.front().stride[kB] +
                          output * view.n.stride[kB];
    for (int64_t k = 0; k < view.k.size; ++k) {
      sum += (pixel < 0 ? 0 : load_element(x.address, x.dtype, pixel * view.k.size + k)) *
             load_element(w.address, w.dtype, first + k * view.k.stride[kB]);
    }
  }
  return sum;
}

ffi::Error conv_on_cpu(ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes) {
  return report_errors([&] {
    const MatrixView view = plan_call(operands, results, attributes, kH100).view;
    const Convolution& conv = view.convolution;
    const Tensor& y = view.tensors[kD];
    for (uint32_t phase = 0; phase < conv.phases(); ++phase) {
      for (uint32_t row = 0; row < view.m.size; ++row) {
        const uint32_t pixel = conv.output_pixel(phase, conv.pixel(row));
        for (int64_t output = 0; pixel != Convolution::kNoPixel && output < view.n.size; ++output) {
          store_element(y.address, y.dtype, pixel * view.n.size + output,
                        sum_taps(view, conv.phase(phase), conv.pixel(row), output));
        }
      }
    }
  });
}

XLA_FFI_DEFINE_HANDLER(kCudaHandler, conv_on_cuda, cuda_binding(),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kCpuHandler, conv_on_cpu, cpu_binding());

}  // namespace

XLA_FFI_Handler* cuda_conv_handler() { return kCudaHandler; }
XLA_FFI_Handler* cpu_test_conv_handler() { return kCpuHandler; }

}  // namespace jaxgemm
