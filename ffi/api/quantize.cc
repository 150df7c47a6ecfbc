#include "api/quantize.h"

#include "api/report_errors.h"
#include "passes/quantize.h"
#include "reference/quantize.h"

namespace jaxgemm {
namespace {

namespace ffi = xla::ffi;
using Codes = ffi::Result<ffi::AnyBuffer>;
using Scales = ffi::ResultBuffer<ffi::F32>;

DType value_type(ffi::DataType dtype) {
  if (dtype != ffi::F16 && dtype != ffi::BF16 && dtype != ffi::F32)
    refuse("x is ", dtype, ", but the quantize kernels take f16, bf16 or f32");
  return dtype == ffi::F16 ? DType::kF16 : dtype == ffi::BF16 ? DType::kBF16 : DType::kF32;
}

DType code_type(ffi::DataType dtype) {
  if (dtype != ffi::F8E4M3FN && dtype != ffi::F8E5M2)
    refuse("the codes are ", dtype, ", but the quantize kernels give e4m3 or e5m2");
  return dtype == ffi::F8E4M3FN ? DType::kE4M3 : DType::kE5M2;
}

Quantization decode(ffi::AnyBuffer x, Codes codes, Scales scales, int64_t block_rows,
                    int64_t block_columns, float largest_scale) {
  const bool is_run = block_rows == 1 && block_columns > 0 && block_columns <= kLongestQuantizedRun;
  const bool is_tile =
      block_rows == kQuantizedTile && (block_columns == 1 || block_columns == kQuantizedTile);
  if (!is_run && !is_tile)
    refuse("no quantize kernel takes blocks of ", block_rows, " x ", block_columns);
  const auto shape = x.dimensions();
  const int64_t elements = x.element_count();
  if (shape.size() == 0 || elements == 0) refuse("x is empty or a scalar");
  const int64_t columns = shape.back(), rows = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  const int64_t matrices = elements / (rows * columns);
  const size_t blocks = matrices * ceil_div(rows, block_rows) * ceil_div(columns, block_columns);
  if (codes->element_count() != x.element_count() || scales->element_count() != blocks) {
    refuse("x needs ", elements, " codes and ", blocks, " scales, but the results hold ",
           codes->element_count(), " and ", scales->element_count());
  }
  return {reinterpret_cast<uintptr_t>(x.untyped_data()),
          reinterpret_cast<uintptr_t>(codes->untyped_data()),
          reinterpret_cast<uintptr_t>(scales->untyped_data()),
          value_type(x.element_type()),
          {code_type(codes->element_type()), largest_scale},
          matrices,
          rows,
          columns,
          static_cast<int>(block_rows),
          static_cast<int>(block_columns)};
}

ffi::Error quantize_on_cuda(cudaStream_t stream, ffi::AnyBuffer x, Codes codes, Scales scales,
                            int64_t block_rows, int64_t block_columns, float largest_scale) {
  return report_errors([&] {
    launch_quantize(decode(x, codes, scales, block_rows, block_columns, largest_scale), stream);
  });
}

ffi::Error quantize_on_cpu(ffi::AnyBuffer x, Codes codes, Scales scales, int64_t block_rows,
                           int64_t block_columns, float largest_scale) {
  return report_errors([&] {
    const ReferenceQuantization job(
        decode(x, codes, scales, block_rows, block_columns, largest_scale));
    for (int64_t i = 0; i < job.elements(); ++i) job.compute(i);
  });
}

template <class Binding>
auto with_arguments(Binding binding) {
  return std::move(binding)
      .template Arg<ffi::AnyBuffer>()
      .template Ret<ffi::AnyBuffer>()
      .template Ret<ffi::Buffer<ffi::F32>>()
      .template Attr<int64_t>("block_rows")
      .template Attr<int64_t>("block_columns")
      .template Attr<float>("largest_scale");
}

XLA_FFI_DEFINE_HANDLER(kCudaHandler, quantize_on_cuda,
                       with_arguments(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>()),
                       {ffi::Traits::kCmdBufferCompatible});

XLA_FFI_DEFINE_HANDLER(kCpuHandler, quantize_on_cpu, with_arguments(ffi::Ffi::Bind()));

}  // namespace

XLA_FFI_Handler* cuda_quantize_handler() { return kCudaHandler; }
XLA_FFI_Handler* cpu_test_quantize_handler() { return kCpuHandler; }

}  // namespace jaxgemm
