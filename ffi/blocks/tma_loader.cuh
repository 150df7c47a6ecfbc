// The producer for aligned operands: one warp fills the pipeline with TMA.
#pragma once

#include "blocks/panel_fetcher.cuh"
#include "blocks/pipeline.cuh"
#include "ptx/control.cuh"

namespace jaxgemm {

template <TileConfig kTile, Major kAMajor, Major kBMajor>
class TmaLoader {
 public:
  static constexpr int kRegisters = 24;

  static __device__ int full_arrivals(const DenseParams&) { return 1; }

  static __device__ void prefetch_maps(const DenseParams& all) {
    const LoaderParams& params = all.loader;
    ptx::prefetch_tensor_map(params.a.maps[0]);
    ptx::prefetch_tensor_map(params.b.maps[0]);
    if (params.gated) ptx::prefetch_tensor_map(params.b.maps[1]);
  }

  static __device__ void run(const DenseParams& all, Pipeline& pipeline, Place place) {
    const LoaderParams& params = all.loader;
    const TileOrder& order = all.order;
    if (place.warp != 0) return Pipeline::wait_until_initialized(order.multicast.size());
    // One warp must keep pace with the tensor cores, so the cluster's shape is settled up here.
    if (order.multicast.size() == 1) {
      load_tiles<1, 1>(params, order, pipeline, place);
    } else if (order.multicast.m > 1) {
      load_tiles<1, 2>(params, order, pipeline, place);
    } else {
      load_tiles<2, 1>(params, order, pipeline, place);
    }
  }

 private:
  template <int kASharers, int kBSharers>
  static __device__ void load_tiles(const LoaderParams& params, const TileOrder& order,
                                    Pipeline& pipeline, Place place) {
#pragma unroll 1
    for (uint32_t item = ptx::cluster_index(); item < order.items; item += order.clusters) {
      const Tile tile = order.tile(item, place.rank).of_sums(params.gated);
      const PanelFetcher<kAMajor, kTile.a_panels(), kASharers> a(params.a, tile.row,
                                                                 kTile.a_panels(), place.rank);
      const PanelFetcher<kBMajor, kTile.b_panels(), kBSharers> b(
          params.b, tile.column, tile.panels(), place.rank, params.gated);
      KCursor<kTile.depth()> cursor(params, tile);
      // As late as can be, so that all of the above overlaps the set-up and the previous kernel.
      if (item < order.clusters) {
        Pipeline::wait_until_initialized(kASharers * kBSharers);
        ptx::wait_for_previous_kernel();
      }
      uint32_t left = tile.steps;
#pragma unroll 1
      do {
        pipeline.wait_until_empty();
        if (ptx::elect_one()) {
          ptx::mbarrier_arrive_expect(pipeline.full_barrier(), a.bytes() + b.bytes());
          a.load(pipeline.a_address(), cursor, pipeline.full_barrier());
          b.load(pipeline.b_address(), cursor, pipeline.full_barrier());
        }
        cursor.advance();
        pipeline.advance();
      } while (--left > 0);
    }
    if constexpr (kASharers * kBSharers > 1) pipeline.drain();
  }
};

}  // namespace jaxgemm
