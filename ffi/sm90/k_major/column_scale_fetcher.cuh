// Block scales that differ for each column, which are too many for a consumer's registers. Two
// warps copy them into a table for each step. If they lie along K, that is four steps at a time,
// for the reason in step_scales.cuh.
#pragma once

#include "ptx/memory.cuh"
#include "sm90/k_major/params.h"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

inline constexpr int kScaleThreads = 2 * kWarpThreads;

// One thread's share of a tile's tables.
class ColumnScaleFetcher {
 public:
  __device__ ColumnScaleFetcher(const KMajorParams& params, const Tile& tile)
      : scales_(params.scales),
        matrix_(scales_.b.outer.offset(params.loader.outer.likely_first(tile.batch))),
        column_(tile.column),
        columns_(tile.panels() * kPanel),
        end_(tile.first_step + tile.steps) {}

  // Once the step's stage is empty.
  __device__ __forceinline__ void fetch(uint32_t step, const Pipeline& pipeline) {
    if (step < unfetched_) return;
    const uint32_t shift = scales_.b.k_stride < scales_.b.free_stride ? 2 : 0;
    const uint32_t steps = min_of(min_of(1u << shift, pipeline.stages() + 1), end_ - step);
    unfetched_ = step + steps;
    const uint32_t thread = threadIdx.x % kScaleThreads, ahead = thread % (1u << shift);
    if (ahead >= steps) return;
    const uint32_t line = matrix_ + scales_.block_steps(step + ahead).quotient * scales_.b.k_stride;
    const uint32_t table = pipeline.table_address(ahead), spacing = kScaleThreads >> shift;
#pragma unroll 1
    for (uint32_t first = thread >> shift; first < columns_; first += kAtOnce * spacing) {
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        const uint32_t i = first + turn * spacing, offset = line + scales_.b.offset(column_ + i);
        if (i < columns_)
          ptx::copy_async_piece<4>(table + 4 * i, scales_.b.tensor.address + offset, 4);
      }
    }
  }

 private:
  static constexpr int kAtOnce = 4;

  const ScaleParams& scales_;
  uint32_t matrix_;  // an offset, since the producer has few registers
  uint32_t column_, columns_, end_, unfetched_ = 0;
};

}  // namespace jaxgemm
