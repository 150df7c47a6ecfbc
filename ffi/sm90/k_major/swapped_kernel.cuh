// A product of a few rows of fp8, with their scales and the whole epilogue.
// Tile:  64 x 64, whose transpose the consumers find and store straight from registers.
// Needs: sm_90a; A, B and D with a unit stride, A and B aligned to 16 bytes, and A K-major.
#pragma once

#include "epilogue/mixed_epilogue.cuh"
#include "sm90/block.cuh"
#include "sm90/k_major/byte_finisher.cuh"
#include "sm90/k_major/instances.h"
#include "sm90/k_major/producer.cuh"
#include "sm90/k_major/swapped_mainloop.cuh"

namespace jaxgemm {

__device__ __forceinline__ void consume_swapped(const SwappedParams& params, Pipeline& pipeline,
                                                Place place) {
  constexpr TileConfig kSums = kSwappedSums.tile();
  constexpr uint32_t kUnit = kSwappedSums.column_unit();
  const TileOrder& order = params.order;
  const uint32_t warp = place.warp - kGroupWarps;
  SwappedMainloop mainloop(params, pipeline, warp, {pipeline, 1, place.rank});
  Accumulators<kSums> acc;
  ptx::wait_for_previous_kernel();
#pragma unroll 1
  for (uint32_t item = ptx::cluster_index(); item < order.items; item += order.clusters) {
    Tile tile = order.tile(item, place.rank);
    const uint32_t rows = min_of<uint32_t>(kSwappedTile.m, params.transposed.m() - tile.row);
    tile = {tile.column,     tile.row,  round_up(rows, kUnit), tile.batch, tile.output_batch,
            tile.first_step, tile.steps};
    const MixedEpilogue<kSwappedSums> epilogue(params.transposed, tile, 0, warp);
    ByteFinisher<kSums, true> finisher(params, tile, warp * kWarpRows);
    epilogue.prefetch_addends(tile);
    mainloop.run(acc, pipeline, tile);
    finisher.finish_slice(acc, tile);
    if (order.split.reduction == Reduction::kCluster) {
      const ClusterSum<kSums, kUnit> sum(params.stages, pipeline, order.cluster_blocks, place.rank,
                                         warp);
      if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.transposed.n())) return;
    }
    epilogue.store(acc, tile, 1);
    __syncwarp();
  }
}

__global__ void __launch_bounds__(kSwappedTile.threads(), kSwappedTile.most_blocks_per_sm())
    sm90_swapped(const __grid_constant__ SwappedParams params) {
  run_roles<kSwappedTile, KMajorProducer<kSwappedTile>>(
      params, [&](Pipeline& pipeline, Place place)
                  JAXGEMM_INLINE { consume_swapped(params, pipeline, place); });
}

}  // namespace jaxgemm
