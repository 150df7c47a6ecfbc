// The producer for aligned operands: one warp fills the pipeline with TMA.
#pragma once

#include "schedule/work_items.cuh"
#include "sm90/conv/tap_fetcher.cuh"
#include "sm90/panel_fetcher.cuh"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

// Fetches the stages of a tile of two matrices.
template <TileConfig kTile, Major kAMajor, Major kBMajor, int kASharers, int kBSharers>
class MatrixFetcher {
 public:
  __device__ MatrixFetcher(const DenseParams& all, const Tile& tile, uint32_t rank)
      : a_(all.loader.a, kHasRaggedRows ? kMappedRows - tile.ragged.length() : tile.row,
           kHasRaggedRows && tile.ragged.length() <= kPanel ? 1 : kTile.a_panels(), rank),
        b_(all.loader.b, tile.column, tile.panels(), rank, is_gated<kTile>(all.loader)),
        cursor_(all.loader, tile) {}

  __device__ void fetch(const Pipeline& pipeline) const {
    ptx::mbarrier_arrive_expect(pipeline.full_barrier(), a_.bytes() + b_.bytes());
    a_.load(pipeline.a_address(), cursor_, pipeline.full_barrier());
    b_.load(pipeline.b_address(), cursor_, pipeline.full_barrier());
  }

  __device__ void advance() { cursor_.advance(); }

  static __device__ void prefetch_maps(const DenseParams& all) {
    const LoaderParams& params = all.loader;
    ptx::prefetch_tensor_map(params.a.maps[0]);
    ptx::prefetch_tensor_map(params.b.maps[0]);
    if (params.gated) ptx::prefetch_tensor_map(params.b.maps[1]);
  }

 private:
  static constexpr bool kHasRaggedRows = kTile.ragged == Ragged::kRows;

  PanelFetcher<kAMajor, kTile.a_panels(), kASharers> a_;
  PanelFetcher<kBMajor, kTile.b_panels(), kBSharers> b_;
  KCursor<kTile.depth(), kTile.ragged> cursor_;
};

template <TileConfig kTile, Major kAMajor, Major kBMajor>
class TmaLoader {
 public:
  static constexpr int kRegisters = 24;

  static __device__ int full_arrivals(const DenseParams&) { return 1; }

  static __device__ void prefetch_maps(const ParamsOf<kTile>& params) {
    Fetcher<1, 1>::prefetch_maps(params);
  }

  static __device__ void run(const ParamsOf<kTile>& params, Pipeline& pipeline, Place place) {
    const TileOrder& order = params.order;
    if (place.warp != 0) return Pipeline::wait_until_initialized(order.multicast.size());
    // One warp must keep pace with the tensor cores, so the cluster's shape is settled up here.
    if (kTile.draws_items() || kTile.convolves || order.multicast.size() == 1) {
      load_tiles<1, 1>(params, pipeline, place);
    } else if (!kTile.is_grouped() && order.multicast.m > 1) {
      load_tiles<1, 2>(params, pipeline, place);
    } else {
      load_tiles<2, 1>(params, pipeline, place);
    }
  }

 private:
  template <int kASharers, int kBSharers>
  using Fetcher = std::conditional_t<kTile.convolves, TapFetcher<kTile, kBMajor>,
                                     MatrixFetcher<kTile, kAMajor, kBMajor, kASharers, kBSharers>>;

  template <int kASharers, int kBSharers>
  static __device__ void load_tiles(const ParamsOf<kTile>& params, Pipeline& pipeline,
                                    Place place) {
    const TileOrder& order = params.order;
#pragma unroll 1
    for (uint32_t item = ptx::cluster_index(); item < item_count<kTile>(params);) {
      const Tile tile =
          find_tile<kTile>(params, item, place.rank).of_sums(is_gated<kTile>(params.loader));
      Fetcher<kASharers, kBSharers> fetcher(params, tile, place.rank);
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
          item = order.clusters + atomicAdd(&params.groups.table->drawn, 1);
        pipeline.wait_until_empty();
        if constexpr (kTile.draws_items()) item = uniform(item);
        if (ptx::elect_one()) {
          if (draws) ptx::store_shared(pipeline.note_address(), item);
          fetcher.fetch(pipeline);
        }
        fetcher.advance();
        pipeline.advance();
      } while (--left > 0);
      if constexpr (!kTile.draws_items()) item += order.clusters;
    }
    if constexpr (kASharers * kBSharers > 1) pipeline.drain();
  }
};

}  // namespace jaxgemm
