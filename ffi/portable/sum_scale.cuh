// The scale that is the same along K, and so multiplies the sums of a narrow operand's row.
#pragma once

#include "device/element.h"
#include "device/unroll.cuh"
#include "portable/mma_warp.cuh"
#include "portable/params.h"

namespace jaxgemm {

template <ThreadblockConfig kConfig>
__device__ __forceinline__ void scale_sums(const CodeParams& codes, const Pass& pass,
                                           MmaSums<kConfig>& sums) {
  const ScaleSource& source = codes.sum_scale;
  if (!source.tensor.present) return;
  const uintptr_t first = source.tensor.address_of(pass.member) +
                          (source.outer.offset(pass.outer) << source.element_shift);
  const uint32_t first_row = pass.row + WarpPlace<kConfig>().row;
  const auto scale_by = [&](DType type) JAXGEMM_INLINE {
    sums.scale_rows([&](uint32_t row) {
      const uint32_t block = codes.sum_block(min(first_row + row, codes.rows - 1)).quotient;
      return load_scale(first, type, block * source.fine_stride);
    });
  };
  // With the type known, all the loads are under way together.
  if (source.tensor.dtype == DType::kE8M0) return scale_by(DType::kE8M0);
  with_constant<0, kResultTypes>(static_cast<int>(source.tensor.dtype),
                                 [&](auto type) JAXGEMM_INLINE { scale_by(DType(int{type})); });
}

}  // namespace jaxgemm
