// Scales that vary along K. Each stage has a table of them: one for each of the tile's rows, then
// one for each of its panels or each of its columns.
#pragma once

#include "blocks/column_values.cuh"
#include "blocks/k_major_params.h"
#include "blocks/thread_index.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

inline constexpr int kScaleThreads = 2 * kWarpThreads;

// One thread's share of a tile's tables. Its warp takes issue slots from a consumer, so a step
// costs it little more than its copies.
template <TileConfig kTile>
class ScaleFetcher {
 public:
  __device__ ScaleFetcher(const KMajorParams& params, const Tile& tile)
      : scales_(params.scales), thread_(threadIdx.x % kScaleThreads) {
    const OuterIndex outer = params.loader.outer.likely_first(tile.batch);
    const uint32_t a = scales_.a.outer.offset(outer), b = scales_.b.outer.offset(outer);
    const bool each_column = params.form.scale_use == ScaleUse::kForEachColumn;

#pragma unroll
    for (int i = 0; i < kRows; ++i)
      rows_[i] = a + scales_.a.offset(tile.row + thread_ + i * kScaleThreads);
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      columns_[i] = b + scales_.b.offset(tile.column + (each_column ? thread_ + i * kScaleThreads
                                                                    : thread_ * kPanel));
    column_copies_ = !scales_.b.tensor.present ? 0
                     : each_column             ? tile.panels()
                                               : thread_ < tile.panels();
  }

  __device__ __forceinline__ void fetch(uint32_t step, uint32_t table) const {
    const uint32_t block = scales_.block_steps(step).quotient, to = table + 4 * thread_;
    const uintptr_t a = scales_.a.tensor.address + block * scales_.a.k_stride,
                    b = scales_.b.tensor.address + block * scales_.b.k_stride;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      copy_if(scales_.a.tensor.present, to + 4 * i * kScaleThreads, a + rows_[i]);
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      copy_if(i < column_copies_, to + 4 * (kTile.m + i * kScaleThreads), b + columns_[i]);
  }

 private:
  static_assert(kScaleThreads == kPanel);
  static constexpr int kRows = kTile.a_panels(), kColumns = kTile.b_panels();

  static __device__ void copy_if(bool live, uint32_t to, uintptr_t from) {
    if (live) ptx::copy_async_piece<4>(to, from, 4);
  }

  const ScaleParams& scales_;
  uint32_t thread_, column_copies_;

  uint32_t rows_[kRows], columns_[kColumns];  // offsets in the scales
};

// A consumer thread's part of a stage's table.
template <TileConfig kTile, ScaleUse kUse>
class StepScales {
 public:
  StepScales() = default;
  __device__ __forceinline__ StepScales(const ScaleParams& params, uint32_t table, uint32_t warp)
      : columns_(table +
                 4 * (kTile.m + (kUse == ScaleUse::kForEachColumn ? OwnColumn::first() : 0))) {
    if constexpr (kUse >= ScaleUse::kForEachPanel) {
      const uint32_t row = table + 4 * (warp * kWarpRows + lane_index() / 4);
      if (params.a.tensor.present)
        top_ = ptx::load_shared<float>(row), bottom_ = ptx::load_shared<float>(row + 4 * 8);
      if (kUse == ScaleUse::kForEachPanel && params.b.tensor.present) {
        // One by one: a vector's registers would be copied, and that waits for the load.
        const volatile float* own = ptx::shared_pointer<float>(columns_);
        panels_ = {own[0], own[1], kTile.b_panels() > 2 ? own[2] : 1,
                   kTile.b_panels() > 3 ? own[3] : 1};
      }
    }
  }

  // Adds a step's sums, of the columns from `kFirst` on, to the tile's.
  template <int kFirst, int kSums>
  __device__ __forceinline__ void add(float* sums, const float (&step)[kSums]) const {
    const float panels[] = {panels_.x, panels_.y, panels_.z, panels_.w};
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      const int column = kFirst + 2 * i;
      float2 two{panels[column / kPanel], panels[column / kPanel]};
      if constexpr (kUse == ScaleUse::kForEachColumn)
        two = ptx::load_shared<float2>(columns_ + 4 * column);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float& sum = sums[column / 2 + j];
        sum = kUse < ScaleUse::kForEachPanel
                  ? sum + step[i + j]
                  : fmaf((j < 2 ? top_ : bottom_) * (j % 2 ? two.y : two.x), step[i + j], sum);
      }
    }
  }

 private:
  uint32_t columns_;
  float top_ = 1, bottom_ = 1;
  float4 panels_ = {1, 1, 1, 1};
};

}  // namespace jaxgemm
