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
  const SumScale& scale = codes.sum_scale;
  if (!scale.is_present()) return;
  const uintptr_t matrix = scale.matrix(pass.member, pass.outer);
  const uint32_t first_row = pass.row + WarpPlace<kConfig>().row;
  const auto scale_by = [&](DType type) JAXGEMM_INLINE {
    sums.scale_rows(
        [&](uint32_t row) { return load_scale(matrix, type, scale.index(first_row + row)); });
  };
  // With the type known, all the loads are under way together.
  if (scale.source.tensor.dtype == DType::kE8M0) return scale_by(DType::kE8M0);
  with_constant<0, kResultTypes>(static_cast<int>(scale.source.tensor.dtype),
                                 [&](auto type) JAXGEMM_INLINE { scale_by(DType(int{type})); });
}

}  // namespace jaxgemm
