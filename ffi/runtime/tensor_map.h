#pragma once

#include <cuda.h>

#include "problem/matrix_view.h"

namespace jaxgemm {

// As a pitch: the rows of a box follow one another as they are.
inline constexpr int kUnswizzled = 0;

// A five-dimensional TMA map over (inner, rows, outer...) of the tensor in `role`, whose boxes are
// `box_rows` swizzled rows, `pitch` bytes apart in shared memory however short they are. An axis
// along which the tensor is broadcast gets size 1. There is one for the tensor, and one for each of
// its twins. Throws CudaError.
void make_tensor_maps(std::span<CUtensorMap> maps, const TwinnedTensor& tensor, Role role,
                      const Axis& inner, const Axis& rows, const OuterAxes& outer, int box_rows,
                      int box_row_bytes = kSwizzleBytes, int pitch = kSwizzleBytes,
                      bool rounds_to_tf32 = false);

// A map over a convolution's 16-bit input, whose boxes have a swizzled row of 128 bytes for each
// pixel.
CUtensorMap make_im2col_map(const Tensor& input, int64_t channels, const Convolution& conv,
                            const PixelBox& y, const PixelBox& x, int box_channels, int box_pixels);

}  // namespace jaxgemm
