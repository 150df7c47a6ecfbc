#include "runtime/tensor_map.h"

#include <cudaTypedefs.h>

#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

constexpr int kRank = 2 + kOuterAxes;

// Looked up at run time, so that the module loads where there is no driver.
template <class Encoder>
Encoder find_encoder(const char* name) {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr),
             "look up an encoder of tensor maps");
  if (!function) throw CudaError(text("the CUDA driver has no ", name));
  return reinterpret_cast<Encoder>(function);
}

void check_encoding(CUresult status) {
  if (status != CUDA_SUCCESS)
    throw CudaError(text("CUDA failed to encode a tensor map (CUresult ", status, ")"));
}

// Drivers up to 13.1 set a bit in the maps of small tensors that NVIDIA's own CUTLASS clears.
void mend_small_tensor(CUtensorMap& map, uint64_t span_bytes) {
  static const bool affected = driver_version() <= 13010;
  if (affected && span_bytes < (128 << 10)) map.opaque[1] &= ~(uint64_t{1} << 21);
}

}  // namespace

void make_tensor_maps(std::span<CUtensorMap> maps, const TwinnedTensor& tensor, Role role,
                      const Axis& inner, const Axis& rows, const OuterAxes& outer, int box_rows,
                      int box_row_bytes, int pitch, bool rounds_to_tf32) {
  static const auto encode =
      find_encoder<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  const int element_bytes = bytes_of(tensor.dtype);
  cuuint64_t sizes[kRank] = {static_cast<cuuint64_t>(inner.size)};
  cuuint64_t stride_bytes[kRank - 1];
  uint64_t span_bytes = inner.size * element_bytes;
  for (int dim = 1; dim < kRank; ++dim) {
    const Axis& axis = dim == 1 ? rows : outer[dim - 2];
    sizes[dim] = axis.stride[role] == 0 ? 1 : axis.size;
    stride_bytes[dim - 1] = axis.stride[role] * element_bytes;
    span_bytes += (sizes[dim] - 1) * stride_bytes[dim - 1];
  }
  const cuuint32_t box[kRank] = {static_cast<cuuint32_t>(box_row_bytes / element_bytes),
                                 static_cast<cuuint32_t>(box_rows), 1, 1, 1};
  const cuuint32_t steps[kRank] = {1, 1, 1, 1, 1};
  const auto type = rounds_to_tf32       ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                    : element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                    : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                         : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  const auto swizzle = pitch == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                       : pitch == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : pitch == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                     : CU_TENSOR_MAP_SWIZZLE_NONE;
  for (int member = 0; member <= tensor.twins.count; ++member) {
    CUtensorMap& map = maps[member];
    const CUresult status =
        encode(&map, type, kRank, reinterpret_cast<void*>(tensor.address_of(member)), sizes,
               stride_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    check_encoding(status);
    mend_small_tensor(map, span_bytes);
  }
}

CUtensorMap make_im2col_map(const Tensor& input, int64_t channels, const Convolution& conv,
                            const PixelBox& y, const PixelBox& x, int box_channels,
                            int box_pixels) {
  static const auto encode =
      find_encoder<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(channels), conv.x.inputs, conv.y.inputs,
                              conv.images};
  const cuuint64_t pixel = 2 * sizes[0], row = pixel * sizes[1], image = row * sizes[2];
  const cuuint64_t stride_bytes[] = {pixel, row, image};
  const int lower[] = {static_cast<int>(x.lower), static_cast<int>(y.lower)},
            upper[] = {static_cast<int>(x.upper), static_cast<int>(y.upper)};
  const cuuint32_t steps[] = {1, conv.x.input_step, conv.y.input_step, 1};
  CUtensorMap map;
  check_encoding(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, std::size(sizes),
                        reinterpret_cast<void*>(input.address), sizes, stride_bytes, lower, upper,
                        box_channels, box_pixels, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  mend_small_tensor(map, image * conv.images);
  return map;
}

}  // namespace jaxgemm
