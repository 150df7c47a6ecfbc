// Finishes a mixed-input tile straight from registers. Of every 8 columns a thread holds a square
// of 2 x 2 sums, so it stores pairs whichever way the result runs.
//
// No registers can hold a gate through up's turn, so it waits in the result, already activated.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/element_epilogue.cuh"
#include "blocks/fragments.cuh"
#include "blocks/mixed_params.h"
#include "blocks/unroll.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

template <MixedConfig kConfig>
class MixedEpilogue {
 public:
  using Sums = Accumulators<kConfig.tile()>;

  __device__ MixedEpilogue(const MixedEpilogueParams& params, const Tile& tile, uint32_t member,
                           uint32_t warp)
      : params_(params),
        batch_(tile.batch),
        member_(member),
        row_(tile.row + warp * kWarpRows + 2 * lane_group()) {}

  __device__ void prefetch_scales() const {
    const ScaleSource& scale = params_.scale;
    if (scale.tensor.present)
      ptx::prefetch_to_l2(scale.tensor.address_of(member_) +
                          (scale_index(0) << scale.element_shift));
  }

  // For the thread's two rows.
  __device__ float2 load_scales() const {
    const TwinnedTensor& scale = params_.scale.tensor;
    if (!scale.present) return {1, 1};
    return {load_scale(scale.address_of(member_), scale.dtype, scale_index(0)),
            load_scale(scale.address_of(member_), scale.dtype, scale_index(1))};
  }

  // Each slice of K is scaled before it is added to another, wherever that happens.
  static __device__ void scale_rows(Sums& acc, float2 scales) {
#pragma unroll
    for (int i = 0; i < Sums::kPerSlab; ++i)
      acc.sums[0][i] = __fmul_rn(acc.sums[0][i], i % 4 < 2 ? scales.x : scales.y);
  }

  // The sums are still to be multiplied by `factor`, a power of two.
  __device__ __forceinline__ void store(Sums& acc, const Tile& tile, float factor) const {
    if (row_ >= params_.tile_rows()) return;
    const OuterIndex outer = params_.outer(tile.output_batch);
    LinearCombination linear = params_.combination(outer);
    if (isfinite(linear.alpha * factor)) {
      linear.alpha *= factor;
    } else {
      scale_rows(acc, {factor, factor});
    }
    const int element_bytes = params_.d_type == DType::kF32 ? 4 : 2;
    const uint32_t column = tile.column + 2 * lane_in_group();
    if (params_.transposed && params_.d_alignment >= 2 * element_bytes && params_.only_scales) {
      const int columns = min_of(tile.column + tile.columns, params_.m()) - column;
      const uintptr_t to = params_.d.row(outer, column) +
                           params_.output_offsets[params_.only_saves * (1 + member_)] +
                           uintptr_t{row_} * element_bytes;
      with_constant<0, kResultTypes>(static_cast<int>(params_.d_type), [&](auto type) {
        store_plain<DType(int{type})>(acc, linear, to, columns, tile.columns);
      });
      return;
    }
#pragma unroll 1
    for (uint32_t unit = 0; unit < tile.columns / kUnit; ++unit) {
      float sums[kUnit / 2];
      with_constant<0, kConfig.widest / kUnit>(unit, [&](auto u) {
#pragma unroll
        for (int i = 0; i < kUnit / 2; ++i) sums[i] = acc.sums[0][u * kUnit / 2 + i];
      });
      store_unit(sums, outer, linear, column + unit * kUnit);
    }
  }

 private:
  // Columns that are finished at once. A wide tile has no registers for more.
  static constexpr int kUnit = kConfig.is_skinny() ? 8 : 16;

  __device__ int64_t scale_index(uint32_t neighbour) const {
    const uint32_t row = min_of(row_ + neighbour, params_.tile_rows() - 1);
    return params_.scale.outer.offset(params_.scale_outer(batch_)) +
           params_.scale_block(row).quotient * params_.scale.fine_stride;
  }

  // The usual case: a result that runs along the weights' free axis, with nothing added.
  template <DType kType>
  __device__ __forceinline__ void store_plain(const Sums& acc, LinearCombination linear,
                                              uintptr_t to, int columns, uint32_t width) const {
#pragma unroll
    for (int column = 0; column < kConfig.widest; column += 8, to += 8 * params_.d.pitch) {
      if (column % kUnit == 0 && column >= width) break;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float* sums = acc.sums[0] + column / 2 + i;
        store_pair<kType>(to + i * params_.d.pitch, {linear.scale(sums[0]), linear.scale(sums[2])},
                          true, column + i < columns, false);
      }
    }
  }

  __device__ __forceinline__ void store_unit(const float (&sums)[kUnit / 2],
                                             const OuterIndex& outer, LinearCombination linear,
                                             uint32_t column) const {
    const bool transposed = params_.transposed;
    const auto locate = [&](int pair) {
      const uint32_t along = column + pair / 2 * 8;
      return transposed ? PairPosition{along + pair % 2, row_}
                        : PairPosition{row_ + pair % 2, along};
    };
    const ElementEpilogue<kUnit / 4, decltype(locate)> epilogue(params_, outer, linear, locate);
    float values[kUnit / 2];
#pragma unroll
    for (int i = 0; i < kUnit / 2; ++i) {
      values[i] = transposed ? sums[i / 4 * 4 + i % 2 * 2 + i / 2 % 2] : sums[i];
    }
    epilogue.combine(values, member_);
    if (params_.only_saves) return;
    member_ == 0 ? activate(params_.activation, values) : epilogue.multiply_by_result(values);
    epilogue.write(values);
  }

  const MixedEpilogueParams& params_;
  uint32_t batch_, member_;
  uint32_t row_;  // the first of the thread's two
};

}  // namespace jaxgemm
