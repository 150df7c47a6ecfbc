// A warp's part of a bias that varies along one side of its tile only. It may have any alignment.
#pragma once

#include "device/params.h"
#include "device/thread_index.cuh"
#include "device/unroll.cuh"
#include "epilogue/accumulators.cuh"
#include "epilogue/column_values.cuh"
#include "epilogue/linear_combination.h"
#include "ptx/memory.cuh"
#include "schedule/tile_order.h"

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
    for_constants<kUnits>(
        [&](auto unit) { own[unit] = value_of_bits(bits_[unit], bias.tensor.dtype); });
    if (bias.row_stride != 0) return add_to_rows(acc, own[0]);
    if (bias.tensor.dtype == DType::kBF16) return add_in_pairs(acc);
    for_own_columns<kTile>([&](OwnColumn column)
                               JAXGEMM_INLINE { add_to_column(acc, column, column.of(own)); });
  }

 private:
  static constexpr int kUnits = kTile.widest / kColumnUnit;
  static_assert(kTile.is_plain() || kTile.slabs() * kWarpRows <= kWarpThreads);

  static __device__ __forceinline__ void add_to_column(Accumulators<kTile>& acc, OwnColumn column,
                                                       float value) {
#pragma unroll
    for (auto& sums : acc.sums) {
      sums[column.top()] = add_multiple(sums[column.top()], 1, value);
      sums[column.bottom()] = add_multiple(sums[column.bottom()], 1, value);
    }
  }

  // Shuffles wait behind wgmma for shared memory, so each carries two columns that are a unit
  // apart.
  __device__ __forceinline__ void add_in_pairs(Accumulators<kTile>& acc) const {
    constexpr int kOwnInUnit = kColumnUnit / 4;
    uint32_t pairs[kUnits];
    for_constants<kUnits>(
        [&](auto unit) { pairs[unit] = __byte_perm(bits_[unit & ~1], bits_[unit | 1], 0x5410); });
    for_own_columns<kTile>([&](OwnColumn column) JAXGEMM_INLINE {
      if (column.number / kOwnInUnit % 2) return;
      const uint32_t pair = column.of(pairs);
      add_to_column(acc, column, __uint_as_float(pair << 16));
      add_to_column(acc, {column.number + kOwnInUnit}, __uint_as_float(pair & 0xFFFF0000));
    });
  }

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
