// Scales that vary along K. Each stage has a table of them: one for each of the tile's rows, then
// one for each of its panels or each of its columns.
#pragma once

#include "blocks/k_major_params.h"
#include "blocks/thread_index.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// By one warp, with cp.async.
template <TileConfig kTile>
__device__ __forceinline__ void fetch_block_scales(const KMajorParams& params, const Tile& tile,
                                                   uint32_t step, uint32_t table) {
  const ScaleParams& scales = params.scales;
  const OuterIndex outer = params.loader.outer.likely_first(tile.batch);
  const uint32_t block = scales.block_steps(step).quotient;
  const auto fetch = [&](const OperandScale& scale, uint32_t to, uint32_t first, uint32_t count,
                         uint32_t spacing) {
    if (!scale.tensor.present) return;
    const uintptr_t from = scale.matrix(outer) + block * scale.k_stride;
#pragma unroll 1
    for (uint32_t i = lane_index(); i < count; i += kWarpThreads)
      ptx::copy_async_piece<4>(to + 4 * i, from + scale.offset(first + i * spacing), 4);
  };
  const uint32_t spacing = scales.use == ScaleUse::kForEachColumn ? 1 : kPanel;
  fetch(scales.a, table, tile.row, kTile.m, 1);
  fetch(scales.b, table + 4 * kTile.m, tile.column, spacing == 1 ? tile.columns : tile.panels(),
        spacing);
}

// A thread's part of a stage's table.
template <TileConfig kTile>
class StepScales {
 public:
  __device__ StepScales(const ScaleParams& params, uint32_t table, uint32_t warp)
      : params_(params), columns_(table + 4 * kTile.m) {
    const uint32_t row = table + 4 * (warp * kWarpRows + lane_index() / 4);
    if (params.a.tensor.present)
      rows = {ptx::load_shared<float>(row), ptx::load_shared<float>(row + 4 * 8)};
  }

  __device__ float2 of_panels(int first) const {
    return params_.b.tensor.present ? ptx::load_shared<float2>(columns_ + 4 * first) : float2{1, 1};
  }
  // Of the thread's two among the 8 columns from `first`.
  __device__ float2 of_columns(int first) const {
    return ptx::load_shared<float2>(columns_ + 4 * (first + lane_index() % 4 * 2));
  }

  float2 rows = {1, 1};

 private:
  const ScaleParams& params_;
  uint32_t columns_;
};

}  // namespace jaxgemm
