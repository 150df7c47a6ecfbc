// D = alpha * A B + beta * C for 16-bit A and B, accumulated in f32.
// Grid:  persistent, one block an SM, in clusters that share one operand by multicast.
// Roles: one thread of warpgroup 0 issues the TMA loads; warpgroups 1 and 2 multiply and store.
// Needs: sm_90a; A, B and D with a unit stride and 16-byte alignment.
// Edges: TMA zero-fills loads and clips stores, so the mainloop has no masks.
#pragma once

#include <utility>

#include "blocks/consumer_schedule.cuh"
#include "blocks/epilogue.cuh"
#include "blocks/tma_loader.cuh"
#include "blocks/wgmma_mainloop.cuh"
#include "kernels/instances.h"
#include "kernels/sm90_dense.h"

namespace jaxgemm {

inline constexpr int kProducerRegisters = 24, kConsumerRegisters = 240;

// Tells the compiler that a value is the same across the warp, and is not to be computed again.
__device__ __forceinline__ uint32_t uniform(uint32_t value) { return __shfl_sync(~0u, value, 0); }

template <DType kType, Major kAMajor, Major kBMajor, int kM, int kN, int kStages,
          Schedule kSchedule>
__global__ void __launch_bounds__(kBlockThreads, 1)
    sm90_wgmma(const __grid_constant__ DenseParams params) {
  constexpr TileConfig kTile{kM, kN, kStages, kSchedule};
  static_assert(kTile.shared_bytes() <= 227 << 10);
  extern __shared__ __align__(1024) uint8_t shared[];
  const uint32_t stages = uniform(ptx::shared_address(shared));
  const uint32_t staging = stages + Pipeline<kTile>::kBytes;
  Pipeline<kTile> pipeline(stages, staging + kStagingBytes);

  const TileOrder& order = params.order;
  const uint32_t rank = uniform(ptx::cluster_rank()), cluster = ptx::cluster_index();
  const uint32_t warp = uniform(threadIdx.x / kWarpThreads);
  const TmaLoader<kTile, kAMajor, kBMajor> loader(params.loader, order.cluster, rank);

  if (warp == 0 && ptx::elect_one()) {
    loader.prefetch_maps();
    ptx::prefetch_tensor_map(params.epilogue.d);
    pipeline.initialize(order.cluster.size());
  }
  __syncwarp();
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();
  ptx::let_next_kernel_start();

  if (warp < kGroupWarps) {
    ptx::shrink_registers<kProducerRegisters>();
    if (warp == 0 && ptx::elect_one()) {
      ptx::wait_for_previous_kernel();
#pragma unroll 1
      for (uint32_t item = cluster; item < order.items; item += order.clusters) {
        const Tile tile = order.tile(item, rank);
        loader.load(tile, params.outer(tile.batch), pipeline);
      }
      pipeline.drain();
    }
  } else {
    ptx::grow_registers<kConsumerRegisters>();
    const uint32_t consumer_warp = warp - kGroupWarps;
    const uint32_t steps = params.loader.steps;
    ConsumerSchedule<kTile> schedule(order, cluster, consumer_warp / kGroupWarps);
    WgmmaMainloop<kTile, kType, kAMajor, kBMajor> mainloop(schedule.first_slab(),
                                                           order.cluster.size());
    Epilogue<kTile> epilogue(params.epilogue, params.outer,
                             {staging + consumer_warp * kWarpSlots * kSlotBytes},
                             schedule.first_slab() * kPanel + warp % kGroupWarps * kWarpRows);
    Accumulators<kTile> acc;
    Tile next = order.tile(schedule.item(), rank);
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    while (schedule.has_item()) {
      const Tile tile = next;
      schedule.wait_for_turn(pipeline, steps);
      mainloop.start(acc, pipeline, steps, tile.panels,
                     [&](uint32_t step) { epilogue.overlap(tile, step); });
      schedule.pass_turn();
      schedule.next_item();
      next = order.tile(schedule.item(), rank);
      const LinearCombination linear = epilogue.prepare(tile);
      mainloop.finish(acc, pipeline);
      epilogue.store(acc, tile, linear);
    }
    epilogue.finish();
  }
}

template <DType kType, Major kAMajor, Major kBMajor, size_t... kIndex>
const void* sm90_dense_tile_entry(int tile_index, std::index_sequence<kIndex...>) {
  const void* const entries[] = {reinterpret_cast<const void*>(
      &sm90_wgmma<kType, kAMajor, kBMajor, kDenseTiles[kIndex].m, kDenseTiles[kIndex].n,
                  kDenseTiles[kIndex].stages, kDenseTiles[kIndex].schedule>)...};
  return entries[tile_index];
}

template <DType kType>
const void* sm90_dense_entry(const KernelSpec& kernel) {
  using enum Major;
  constexpr auto kTiles = std::make_index_sequence<std::size(kDenseTiles)>{};
  const int tile = kernel.tile_index;
  if (kernel.a_major == kK) {
    return kernel.b_major == kK ? sm90_dense_tile_entry<kType, kK, kK>(tile, kTiles)
                                : sm90_dense_tile_entry<kType, kK, kMN>(tile, kTiles);
  }
  return kernel.b_major == kK ? sm90_dense_tile_entry<kType, kMN, kK>(tile, kTiles)
                              : sm90_dense_tile_entry<kType, kMN, kMN>(tile, kTiles);
}

}  // namespace jaxgemm
