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
  // `row` is the warp's first.
  __device__ BiasVector(const EpilogueParams& params, const Tile& tile, uint32_t row)
      : bias_(params.bias),
        matrix_(bias_.outer.offset(params.outer(tile.output_batch))),
        first_(along_rows() ? row + lane_index() % kWarpRows + lane_index() / kWarpRows * kPanel
                            : tile.column + lane_index()),
        last_((along_rows() ? params.m() : params.n()) - 1) {}

  __device__ void prefetch() const {
    const uint32_t unit = along_rows() ? 0 : lane_index() % kUnits;
    ptx::prefetch_to_l1(bias_.tensor.address + index(unit) * bytes_of(bias_.tensor.dtype));
  }

  __device__ __forceinline__ void add_to(Accumulators<kTile>& acc) const {
    float own[kUnits];
    with_constant<0, kResultTypes>(static_cast<int>(bias_.tensor.dtype), [&](auto type) {
      for_constants<kUnits>([&](auto unit) {
        own[unit] = load_element(bias_.tensor.address, DType(int{type}), index(unit));
      });
    });
    if (along_rows()) return add_to_rows(acc, own[0]);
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

  __device__ bool along_rows() const { return bias_.row_stride != 0; }
  __device__ int64_t index(uint32_t unit) const {
    return matrix_ +
           min_of(first_ + unit * kColumnUnit, last_) * (bias_.row_stride + bias_.column_stride);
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

  const AddendParams& bias_;
  int64_t matrix_;
  uint32_t first_, last_;
};

}  // namespace jaxgemm
