// Adds the sums of a block's second team of consumers to those of its first, warp by warp.
#pragma once

#include "codes/mixed_config.h"
#include "device/thread_index.cuh"
#include "epilogue/accumulators.cuh"
#include "passes/add_slice.cuh"
#include "ptx/barrier.cuh"
#include "ptx/memory.cuh"
#include "sm90/stage_layout.h"

namespace jaxgemm {

// `room` holds a tile of f32. `warp` counts within the team.
template <MixedConfig kConfig>
__device__ __forceinline__ void add_teams(Accumulators<kConfig.tile()>& acc, uint32_t columns,
                                          uint32_t room, uint32_t team, uint32_t warp) {
  const uint32_t address = room + warp * columns * kColumnSumBytes + lane_index() * kVectorBytes;
  const auto for_each_four = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kConfig.widest / 2; i += 4) {
      if (2 * i < columns) body(acc.sums[0] + i, address + i * sizeof(float) * kWarpThreads);
    }
  };
  // Barrier 0 is the whole block's.
  const auto meet = [&] { ptx::named_barrier_sync(1 + warp, 2 * kWarpThreads); };
  if (team == 1) for_each_four([](float* sums, uint32_t at) { ptx::store_shared_4(at, sums); });
  meet();
  if (team == 0)
    for_each_four([](float* sums, uint32_t at) { add_slice(sums, ptx::load_shared<float4>(at)); });
  meet();
}

}  // namespace jaxgemm
