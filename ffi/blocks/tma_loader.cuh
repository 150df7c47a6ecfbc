// The producer for aligned operands: one warp fills the pipeline with TMA.
#pragma once

#include "blocks/panel_fetcher.cuh"
#include "blocks/pipeline.cuh"
#include "blocks/pixel_fetcher.cuh"
#include "blocks/work_items.cuh"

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

  static __device__ void run(const ParamsOf<kTile>& all, Pipeline& pipeline, Place place) {
    const TileOrder& order = all.order;
    if (place.warp != 0) return Pipeline::wait_until_initialized(order.multicast.size());
    // One warp must keep pace with the tensor cores, so the cluster's shape is settled up here.
    if (kTile.draws_items() || order.multicast.size() == 1) {
      load_tiles<1, 1>(all, pipeline, place);
    } else if (kTile.convolves || (!kTile.is_grouped() && order.multicast.m > 1)) {
      load_tiles<1, 2>(all, pipeline, place);
    } else {
      load_tiles<2, 1>(all, pipeline, place);
    }
  }

 private:
  template <int kSharers>
  static __device__ auto fetcher_of_a(const ParamsOf<kTile>& all, const Tile& tile, uint32_t rank) {
    constexpr int kPanels = kTile.a_panels();
    using Panels = PanelFetcher<kAMajor, kPanels, kSharers>;
    if constexpr (kTile.convolves) {
      return PixelFetcher<kPanels>(all, tile);
    } else if constexpr (kTile.ragged == Ragged::kRows) {
      const uint32_t rows = tile.ragged.length();
      return Panels(all.loader.a, kMappedRows - rows, rows <= kPanel ? 1 : kPanels, rank);
    } else {
      return Panels(all.loader.a, tile.row, kPanels, rank);
    }
  }

  static __device__ auto cursor_of(const ParamsOf<kTile>& all, const Tile& tile) {
    if constexpr (kTile.convolves) {
      return TapCursor(all, tile);
    } else {
      return KCursor<kTile.depth(), kTile.ragged>(all.loader, tile);
    }
  }

  template <int kASharers, int kBSharers>
  static __device__ void load_tiles(const ParamsOf<kTile>& all, Pipeline& pipeline, Place place) {
    const LoaderParams& params = all.loader;
    const TileOrder& order = all.order;
#pragma unroll 1
    for (uint32_t item = ptx::cluster_index(); item < item_count<kTile>(all);) {
      const Tile tile = find_tile<kTile>(all, item, place.rank).of_sums(is_gated<kTile>(params));
      const auto a = fetcher_of_a<kASharers>(all, tile, place.rank);
      const PanelFetcher<kBMajor, kTile.b_panels(), kBSharers> b(
          params.b, tile.column, tile.panels(), place.rank, is_gated<kTile>(params));
      auto cursor = cursor_of(all, tile);
      // As late as can be, so that all of the above overlaps the set-up and the previous kernel.
      if (item < order.clusters) {
        Pipeline::wait_until_initialized(kASharers * kBSharers);
        ptx::wait_for_previous_kernel();
      }
      uint32_t left = tile.steps;
#pragma unroll 1
      do {
        // The tile's last stage tells the consumers the next item.
        const bool draws = kTile.draws_items() && left == 1;
        if (draws && lane_index() == 0)
          item = order.clusters + atomicAdd(&all.groups.table->drawn, 1);
        pipeline.wait_until_empty();
        if constexpr (kTile.draws_items()) item = uniform(item);
        if (ptx::elect_one()) {
          if (draws) ptx::store_shared(pipeline.note_address(), item);
          ptx::mbarrier_arrive_expect(pipeline.full_barrier(), a.bytes() + b.bytes());
          a.load(pipeline.a_address(), cursor, pipeline.full_barrier());
          b.load(pipeline.b_address(), cursor, pipeline.full_barrier());
        }
        cursor.advance();
        pipeline.advance();
      } while (--left > 0);
      if constexpr (!kTile.draws_items()) item += order.clusters;
    }
    if constexpr (kASharers * kBSharers > 1) pipeline.drain();
  }
};

}  // namespace jaxgemm
