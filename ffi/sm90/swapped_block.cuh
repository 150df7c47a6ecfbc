// A block that finds the transpose of its tile, with b as wgmma's register operand, and stores it
// straight from registers. Its mainloop and its finisher see the transposed tile, whose rows lie
// along N.
#pragma once

#include "epilogue/transposed_tile.cuh"
#include "sm90/slice_sums.cuh"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

template <TileConfig kTile, class Producer, class Mainloop, class Finisher>
struct SwappedRoles : Roles<kTile, Producer> {
  static __device__ __forceinline__ void consume(const auto& params, Pipeline& pipeline,
                                                 Place place) {
    constexpr TileConfig kSums = kTile.transposed();
    constexpr uint32_t kUnit = kTile.row_unit();
    using Epilogue = TransposedEpilogue<kSums, kUnit>;
    const TileOrder& order = params.order;
    const uint32_t warp = place.warp - kGroupWarps;
    const StageReleaser<kTile.loader> releaser(pipeline, order.multicast.size(), place.rank);
    Mainloop mainloop(params, {pipeline, 0}, warp, releaser);
    Accumulators<kSums> acc;
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (Walk auto walk = start_walk<kTile>(params, place.rank); !walk.done(); walk.next()) {
      Tile tile = walk.tile();
      tile.columns = round_up(rows_in<kTile>(params, tile), kUnit);
      const uint32_t first_row = tile.row;
      tile.row = tile.column, tile.column = first_row;
      Finisher finisher(params, tile, warp * kWarpRows);
      if (tile.columns <= kPanel || params.epilogue.first_matrix)
        Epilogue(params.epilogue, tile, warp).prefetch(tile);
      mainloop.run(acc, pipeline, tile);
      finisher.finish_slice(acc, tile);
      if constexpr (kTile.shares_k_between_blocks()) {
        if (order.split.reduction == Reduction::kCluster) {
          const ClusterSum<kSums, kUnit> sum(params.stages, pipeline, order.cluster_blocks,
                                             place.rank, warp);
          if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.epilogue.n())) return;
        }
      }
      Epilogue(params.epilogue, tile, warp).run(acc, tile, 1);
      __syncwarp();
    }
  }
};

template <TileConfig kTile, class Producer, class Mainloop, class Finisher = PlainFinisher>
__device__ __forceinline__ void run_swapped_block(const auto& params) {
  run_roles<SwappedRoles<kTile, Producer, Mainloop, Finisher>>(params);
}

}  // namespace jaxgemm
