// A warp's part of a bias that varies along one side of its tile only. Each lane loads one element
// of every 32, at any alignment, and the lanes trade them as they add.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/element.h"
#include "blocks/linear_combination.h"
#include "blocks/params.h"
#include "blocks/thread_index.cuh"
#include "blocks/unroll.cuh"
#include "plan/tile_order.h"
#include "ptx/memory.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class BiasVector {
 public:
  // `row` is the warp's first. Nothing here waits for the loads.
  __device__ __forceinline__ void load(const EpilogueParams& params, const Tile& tile,
                                       uint32_t row) {
    const AddendParams& bias = params.bias;
    const bool along_rows = bias.row_stride != 0, is_f32 = bias.tensor.dtype == DType::kF32;
    const int bytes = is_f32 ? 4 : 2;
    const uintptr_t matrix =
        bias.tensor.address + bias.outer.offset(params.outer(tile.output_batch)) * bytes;
    const int64_t stride = (bias.row_stride + bias.column_stride) * bytes;
    const uint32_t first = along_rows
                               ? row + lane_index() % kWarpRows + lane_index() / kWarpRows * kPanel
                               : tile.column + lane_index();
    const uint32_t last = (along_rows ? params.m() : params.n()) - 1;
    for_constants<kUnits>([&](auto unit) {
      bits_[unit] = ptx::load_word_or_half(
          is_f32, matrix + min_of(first + unit * kColumnUnit, last) * stride);
    });
  }

  __device__ __forceinline__ void add_to(Accumulators<kTile>& acc, const AddendParams& bias) const {
    float own[kUnits];
    for_constants<kUnits>([&](auto unit) {
      const uint32_t bits = bits_[unit];
      own[unit] = bias.tensor.dtype == DType::kF16
                      ? __half2float(__ushort_as_half(bits))
                      : __uint_as_float(bias.tensor.dtype == DType::kBF16 ? bits << 16 : bits);
    });
    if (bias.row_stride != 0) return add_to_rows(acc, own[0]);
#pragma unroll
    for (int i = 0; i < kTile.widest / 4; ++i) {
      const int column = i / 2 * 8 + i % 2, top = i / 2 * 4 + i % 2;
      const float value =
          __shfl_sync(~0u, own[column / kColumnUnit], column % kColumnUnit + lane_index() % 4 * 2);
#pragma unroll
      for (auto& sums : acc.sums) {
        sums[top] = add_multiple(sums[top], 1, value);
        sums[top + 2] = add_multiple(sums[top + 2], 1, value);
      }
    }
  }

 private:
  static constexpr int kUnits = kTile.widest / kColumnUnit;
  static_assert(kColumnUnit == kWarpThreads && kTile.slabs() * kWarpRows <= kWarpThreads);

  static __device__ void add_to_rows(Accumulators<kTile>& acc, float own) {
#pragma unroll
    for (int slab = 0; slab < kTile.slabs(); ++slab) {
      const uint32_t row = slab * kWarpRows + lane_index() / 4;
      const float top = __shfl_sync(~0u, own, row), bottom = __shfl_sync(~0u, own, row + 8);
#pragma unroll
      for (int i = 0; i < Accumulators<kTile>::kPerSlab; ++i) {
        acc.sums[slab][i] = add_multiple(acc.sums[slab][i], 1, i % 4 < 2 ? top : bottom);
      }
    }
  }

  uint32_t bits_[kUnits] = {};
};

}  // namespace jaxgemm
