// A block that finds the transpose of its tile, with b as wgmma's 64 rows. Its mainloop and its
// finisher see the transposed tile, whose rows lie along N.
#pragma once

#include "epilogue/transposed_tile.cuh"
#include "epilogue/transposing_store.cuh"
#include "sm90/slice_sums.cuh"
#include "sm90/tma_loader.cuh"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

// For a K-major a, and b in either layout.
template <TileConfig kTile>
struct SwappedLoader : MatrixLoader<kTile, Major::kK, Major::kMN> {
  static __device__ void run(const DenseParams& params, Pipeline& pipeline, Place place) {
    with_constant<0, 2>(!params.loader.b.is_k_major, [&](auto major) JAXGEMM_INLINE {
      MatrixLoader<kTile, Major::kK, Major(int{major})>::run(params, pipeline, place);
    });
  }
};

template <TileConfig kTile, class Producer, class Mainloop, class Finisher>
struct SwappedRoles : Roles<kTile, Producer> {
  static __device__ void after_set_up(const DenseParams& params, uint32_t warp) {
    if constexpr (kTile.stages_transpose()) prefetch_result_map(params.epilogue, warp);
  }

  static __device__ __forceinline__ void consume(const auto& params, Pipeline& pipeline,
                                                 Place place) {
    constexpr TileConfig kSums = kTile.transposed();
    constexpr uint32_t kUnit = kTile.row_unit();
    using Epilogue = TransposedEpilogue<kSums, kUnit, !kTile.reads_fragments>;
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
      if constexpr (kTile.stages_transpose()) {
        const uint32_t group = warp / kGroupWarps;
        const TransposingStore<kSums> store(
            params.epilogue,
            pipeline.ring() + params.stages.ring_bytes + group * params.stages.b_offset, warp,
            NamedBarriers<kTile>::group(group));
        // A cluster's sum leaves some warps nothing, and they would miss the group's barrier.
        if (__builtin_expect(store.can_run() && order.split.reduction != Reduction::kCluster, 1)) {
          store.run(acc, tile, walk.is_first());
          continue;
        }
      }
      if constexpr (kTile.shares_k_between_blocks()) {
        if (__builtin_expect(order.split.reduction == Reduction::kCluster, !kTile.fits_height())) {
          const ClusterSum<kSums, kUnit> sum(params.stages, pipeline, order.cluster_blocks,
                                             place.rank, warp);
          if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.epilogue.n())) return;
        }
      }
      Epilogue(params.epilogue, tile, warp).run(acc, tile, 1);
      __syncwarp();
    }
    if constexpr (kTile.stages_transpose()) TransposingStore<kSums>::finish();
  }
};

template <TileConfig kTile, class Producer, class Mainloop, class Finisher = PlainFinisher>
__device__ __forceinline__ void run_swapped_block(const auto& params) {
  run_roles<SwappedRoles<kTile, Producer, Mainloop, Finisher>>(params);
}

}  // namespace jaxgemm
