// The producer for aligned operands: one warp fills the pipeline with TMA, which zero-fills
// whatever lies past an edge.
#pragma once

#include "ptx/memory.cuh"
#include "ptx/tma.cuh"
#include "sm90/roles.cuh"

namespace jaxgemm {

// Walks a tile's steps along the contracted axes.
template <int kDepth = kTileK, Ragged kRagged = Ragged::kNone>
struct KCursor {
  uint32_t k, k_end;
  OuterIndex outer;

  __device__ KCursor(const LoaderParams& params, const Tile& tile)
      : k_end(params.inner_steps.divisor() * kDepth), outer(params.outer.likely_first(tile.batch)) {
    const auto [outer_k, step] = params.inner_steps(tile.first_step);
    outer.at[kOuterAxes - 1] += outer_k;
    k = step * kDepth;
  }

  __device__ void advance() {
    k += kDepth;
    if (k == k_end) {
      k = 0;
      ++outer.at[kOuterAxes - 1];
    }
  }
};

// See kMappedRows.
template <int kDepth, Ragged kRagged>
  requires(kRagged != Ragged::kNone)
struct KCursor<kDepth, kRagged> {
  uint32_t k;
  OuterIndex outer;

  __device__ KCursor(const LoaderParams&, const Tile& tile)
      : k(kRagged == Ragged::kDepth ? kMappedRows - tile.ragged.length() : 0),
        outer{{tile.batch, kMappedRows, tile.ragged.end}} {}

  __device__ void advance() { k += kDepth; }
};

// How a tile's part of an operand is cut into boxes, which lie one after another in a stage.
struct Boxes {
  uint32_t count;
  uint32_t span = kPanel;  // along the free axis
};

// One operand's boxes. The `kSharers` blocks that need them fetch them in turn, each for all. The
// odd panels of a gated b are its twin's.
template <Major kMajor, int kMostPanels, int kSharers = 1>
class PanelFetcher {
 public:
  __device__ PanelFetcher(const OperandParams& operand, uint32_t first, Boxes boxes,
                          uint32_t rank = 0, bool gated = false)
      : operand_(operand), own_(kSharers > 1 ? rank : 0), boxes_(boxes), gated_(gated) {
    const uint32_t end = kMajor == Major::kK ? operand.rows.count : operand.rows.length;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      // Filling is slower than fetching, and nothing is stored for a panel past the edge.
      const uint32_t start = first + ((own_ + turn * kSharers) >> gated_) * boxes.span;
      starts_[turn] = start < end ? start : 0;
    }
  }

  // That reach each of the blocks in a step.
  __device__ uint32_t bytes() const { return boxes_.count * operand_.box_bytes; }

  __device__ void load(uint32_t to, const auto& cursor, uint32_t barrier) const {
    const auto& mask = operand_.outer_mask;
    const auto& outer = cursor.outer.at;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const uint32_t panel = own_ + turn * kSharers, mn = starts_[turn];
      if ((turn > 0 || kSharers > 1) && panel >= boxes_.count) break;
      const ptx::TmaCoordinates at{kMajor == Major::kK ? cursor.k : mn,
                                   kMajor == Major::kK ? mn : cursor.k,
                                   {outer[0] & mask[0], outer[1] & mask[1], outer[2] & mask[2]}};
      const CUtensorMap& map = operand_.maps[panel & gated_];
      ptx::tma_load<kSharers>(to + panel * boxes_.span * kSwizzleBytes, map, at, barrier,
                              operand_.cache_policy);
    }
  }

 private:
  static constexpr int kTurns = ceil_div(kMostPanels, kSharers);

  const OperandParams& operand_;
  uint32_t own_;
  Boxes boxes_;
  uint32_t gated_, starts_[kTurns];
};

// Fetches the stages of a tile of two matrices.
template <TileConfig kTile, Major kAMajor, Major kBMajor, int kASharers = 1, int kBSharers = 1>
class MatrixFetcher {
 public:
  template <int kA, int kB>
  using Sharing = MatrixFetcher<kTile, kAMajor, kBMajor, kA, kB>;

  __device__ MatrixFetcher(const DenseParams& all, const Tile& tile, uint32_t rank)
      : a_(all.loader.a, kHasRaggedRows ? kMappedRows - tile.ragged.length() : tile.row,
           boxes_of_a(all, tile), rank),
        b_(all.loader.b, tile.column, cut<kBMajor>(tile.panels()), rank,
           is_gated<kTile>(all.loader)),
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

  // A swizzled line of f32 that runs across K is half a panel wide.
  template <Major kMajor>
  static constexpr int kCuts =
      kTile.reads_fragments && kMajor == Major::kMN && kTile.element_bytes() == 4 ? 2 : 1;

  template <Major kMajor>
  static __device__ Boxes cut(uint32_t panels) {
    return {panels * kCuts<kMajor>, kPanel / kCuts<kMajor>};
  }

  static __device__ Boxes boxes_of_a(const DenseParams& all, const Tile& tile) {
    if constexpr (kTile.fits_height()) {
      const uint32_t rows = rows_in<kTile>(all, tile), span = all.stages.a_rows;
      uint32_t count = 1;
#pragma unroll
      for (int i = 1; i < kTile.a_panels(); ++i) count += rows > i * span;
      return {count, span};
    }
    return cut<kAMajor>(kHasRaggedRows && tile.ragged.length() <= kPanel ? 1 : kTile.a_panels());
  }

  PanelFetcher<kAMajor, kTile.a_panels() * kCuts<kAMajor>, kASharers> a_;
  PanelFetcher<kBMajor, kTile.b_panels() * kCuts<kBMajor>, kBSharers> b_;
  KCursor<kTile.depth(), kTile.ragged> cursor_;
};

template <TileConfig kTile, class Fetcher>
class TmaLoader {
 public:
  static constexpr int kRegisters = kTile.fits_height() ? 40 : 24;

  static __device__ int full_arrivals(const DenseParams&) { return 1; }
  static __device__ void prefetch_maps(const auto& params) { Fetcher::prefetch_maps(params); }

  static __device__ void run(const auto& params, Pipeline& pipeline, Place place) {
    const TileOrder& order = params.order;
    if (place.warp != 0) return Pipeline::wait_until_initialized(order.multicast.size());
    // One warp must keep pace with the tensor cores, so the cluster's shape is settled up here.
    if constexpr (kTile.draws_items() || kTile.convolves) {
      load_tiles<Fetcher, 1>(params, pipeline, place);
    } else if (order.multicast.size() == 1) {
      load_tiles<Fetcher, 1>(params, pipeline, place);
    } else if (!kTile.is_grouped() && order.multicast.m > 1) {
      load_tiles<typename Fetcher::template Sharing<1, 2>, 2>(params, pipeline, place);
    } else {
      load_tiles<typename Fetcher::template Sharing<2, 1>, 2>(params, pipeline, place);
    }
  }

 private:
  template <class OwnFetcher, int kSharers>
  static __device__ void load_tiles(const auto& params, Pipeline& pipeline, Place place) {
#pragma unroll 1
    for (Walk auto walk = start_walk<kTile>(params, place.rank); !walk.done();) {
      const Tile tile = walk.tile().of_sums(is_gated<kTile>(params.loader));
      OwnFetcher fetcher(params, tile, place.rank);
      if (walk.is_first()) Pipeline::wait_to_load(kSharers);
      uint32_t left = tile.steps;
#pragma unroll 1
      do {
        // The tile's last stage tells the consumers the next item.
        const bool draws = kTile.draws_items() && left == 1;
        if (draws && lane_index() == 0)
          walk.item = params.order.clusters + atomicAdd(&params.groups.table->drawn, 1);
        pipeline.wait_until_empty();
        if constexpr (kTile.draws_items()) walk.item = uniform(walk.item);
        if (ptx::elect_one()) {
          if (draws) ptx::store_shared(pipeline.note_address(), walk.item);
          fetcher.fetch(pipeline);
        }
        fetcher.advance();
        pipeline.advance();
      } while (--left > 0);
      if constexpr (!kTile.draws_items()) walk.next();
    }
    if constexpr (kSharers > 1) pipeline.drain();
  }
};

template <TileConfig kTile, Major kAMajor, Major kBMajor>
using MatrixLoader = TmaLoader<kTile, MatrixFetcher<kTile, kAMajor, kBMajor>>;

}  // namespace jaxgemm
