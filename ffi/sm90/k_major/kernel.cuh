// A product of tf32, 8-bit or split f32 operands, with their scales and its whole epilogue.
// Needs: sm_90a; A, B and D with a unit stride. A solo tile takes A and B as they come; the others
//        need them K-major and aligned to 16 bytes.
#pragma once

#include "core/entry_points.h"
#include "epilogue/transposed_tile.cuh"
#include "sm90/block.cuh"
#include "sm90/k_major/byte_finisher.cuh"
#include "sm90/k_major/fp8_mainloop.cuh"
#include "sm90/k_major/instances.h"
#include "sm90/k_major/producer.cuh"
#include "sm90/k_major/split_f32.cuh"
#include "sm90/k_major/swapped_mainloop.cuh"

namespace jaxgemm {

template <int kInstance, bool kIsBare = false>
inline constexpr TileConfig kKMajorTile = [] {
  TileConfig tile = kKMajorInstances[kInstance];
  return tile.is_bare = kIsBare, tile;
}();

template <int kInstance, bool kIsBare = false>
__global__ void __launch_bounds__(kKMajorTile<kInstance>.threads(),
                                  kKMajorTile<kInstance>.most_blocks_per_sm())
    sm90_k_major(const __grid_constant__ KMajorParams params) {
  constexpr TileConfig kTile = kKMajorTile<kInstance, kIsBare>;
  using Producer = KMajorProducer<kTile>;
  if constexpr (kTile.splits_f32()) {
    run_block<kTile, Producer, SplitMainloop<kTile>, SplitFinisher<kTile>>(params);
  } else if constexpr (kTile.promotes()) {
    run_block<kTile, Producer, Fp8Mainloop<kTile>, ByteFinisher<kTile>>(params);
  } else {
    using Finisher =
        std::conditional_t<kTile.element_bytes() == 1, ByteFinisher<kTile>, PlainFinisher>;
    run_block<kTile, Producer,
              WgmmaMainloop<kTile, KMajorMultiplier<kTile>, PanelTransposer<kTile>>, Finisher>(
        params);
  }
}

// The same for a few rows of fp8, in tiles of 64 x 64 whose transpose the consumers find and store
// straight from registers. It needs A and B aligned to 16 bytes, and A K-major.
struct SwappedRoles : Roles<kSwappedTile, KMajorProducer<kSwappedTile>> {
  static __device__ __forceinline__ void consume(const SwappedParams& params, Pipeline& pipeline,
                                                 Place place) {
    constexpr TileConfig kSums = kSwappedSums.tile();
    constexpr uint32_t kUnit = kSwappedSums.column_unit();
    const TileOrder& order = params.order;
    const uint32_t warp = place.warp - kGroupWarps;
    SwappedMainloop mainloop(params, pipeline, warp, {pipeline, 1, place.rank});
    Accumulators<kSums> acc;
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (Walk auto walk = start_walk<kSwappedTile>(params, place.rank); !walk.done(); walk.next()) {
      Tile tile = walk.tile();
      const uint32_t rows = min_of<uint32_t>(kSwappedTile.m, params.transposed.m() - tile.row);
      tile = {tile.column,     tile.row,  round_up(rows, kUnit), tile.batch, tile.output_batch,
              tile.first_step, tile.steps};
      const TransposedEpilogue<kSums, kUnit> epilogue(params.transposed, tile, warp);
      ByteFinisher<kSums, true> finisher(params, tile, warp * kWarpRows);
      epilogue.prefetch(tile);
      mainloop.run(acc, pipeline, tile);
      finisher.finish_slice(acc, tile);
      if (order.split.reduction == Reduction::kCluster) {
        const ClusterSum<kSums, kUnit> sum(params.stages, pipeline, order.cluster_blocks,
                                           place.rank, warp);
        if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.transposed.n())) return;
      }
      epilogue.run(acc, tile, 1);
      __syncwarp();
    }
  }
};

template <int kInstance>  // so that only one unit compiles it
__global__ void __launch_bounds__(kSwappedTile.threads(), kSwappedTile.most_blocks_per_sm())
    sm90_swapped(const __grid_constant__ SwappedParams params) {
  run_roles<SwappedRoles>(params);
}

struct KMajorKernels {
  static constexpr int kCount = std::size(kKMajorInstances);

  template <int kInstance>
  static void enter() {
    if constexpr (kKMajorTile<kInstance>.swaps_operands) {
      enter_kernel({"k_major", kInstance}, sm90_swapped<kInstance>);
    } else {
      enter_kernel({"k_major", kInstance}, sm90_k_major<kInstance>);
    }
    if constexpr (kKMajorTile<kInstance>.is_grouped())
      enter_kernel({.family = "k_major", .instance = kInstance, .is_bare = true},
                   sm90_k_major<kInstance, true>);
  }
};

}  // namespace jaxgemm
