// The producer for operands at any alignment, run by a whole warpgroup. An aligned operand still
// comes by TMA. A stage is full when its TMA bytes and every thread's copies are in, and its note
// then tells PanelShifter how far a and b are from alignment.
#pragma once

#include "sm90/dense/panel_copier.cuh"
#include "sm90/roles.cuh"

namespace jaxgemm {

template <TileConfig kTile, Major kAMajor, Major kBMajor>
class RealigningLoader {
 public:
  static constexpr int kRegisters = 88;

  static __device__ int full_arrivals(const DenseParams&) { return 1 + kGroupThreads; }

  static __device__ void prefetch_maps(const DenseParams& all) {
    const LoaderParams& params = all.loader;
    if (!params.a.is_realigned()) ptx::prefetch_tensor_map(params.a.maps[0]);
    if (!params.b.is_realigned()) ptx::prefetch_tensor_map(params.b.maps[0]);
  }

  static __device__ void run(const DenseParams& all, Pipeline& pipeline, Place place) {
    const LoaderParams& params = all.loader;
    PanelCopier<kAMajor, kTile.a_panels()> a(params.a, place.warp);
    PanelCopier<kBMajor, kTile.b_panels()> b(params.b, place.warp);
#pragma unroll 1
    for (Walk auto walk = start_walk<kTile>(all, place.rank); !walk.done(); walk.next()) {
      const Tile tile = walk.tile().of_sums(params.gated);
      KCursor<> cursor(params, tile);
#pragma unroll 1
      for (uint32_t left = tile.steps; left > 0; --left, cursor.advance(), pipeline.advance()) {
        if (left == tile.steps || cursor.k == 0) {
          a.seek(tile.row, kTile.a_panels(), cursor);
          b.seek(tile.column, tile.panels(), cursor);
        }
        if (walk.is_first() && left == tile.steps) Pipeline::wait_to_load(1);
        pipeline.wait_until_empty();
        const uint32_t spill = pipeline.extra_address();
        if (params.a.is_realigned()) a.copy(pipeline.a_address(), spill, cursor.k);
        if (params.b.is_realigned()) {
          // A gated tile is a panel of each. The gate's goes last, and so leaves its excess.
#pragma unroll 1
          for (int twin = params.gated; twin >= 0; --twin) {
            if (params.gated) b.seek(tile.column, 1, cursor, twin * params.b.twin_distance);
            b.copy(pipeline.b_address() + twin * kPanelBytes,
                   spill + (kTile.a_panels() + twin) * kSpillBytes, cursor.k);
          }
        }
        ptx::mbarrier_arrive_after_copies(pipeline.full_barrier());
        // The warps take turns, so that none is much slower than the others.
        if (place.warp == left % kGroupWarps && ptx::elect_one()) {
          ptx::store_shared(pipeline.note_address(), a.excess());
          ptx::store_shared(pipeline.note_address() + 4, b.excess());
          fetch_aligned(params, tile, cursor, pipeline);
        }
        __syncwarp();
      }
    }
    ptx::copy_async_finish();
  }

 private:
  static_assert(kTile.b_panels() == 2);

  static __device__ void fetch_aligned(const LoaderParams& params, const Tile& tile,
                                       const KCursor<>& cursor, const Pipeline& pipeline) {
    const PanelFetcher<kAMajor, kTile.a_panels()> a(params.a, tile.row, kTile.a_panels());
    const PanelFetcher<kBMajor, kTile.b_panels()> b(params.b, tile.column, tile.panels(), 0,
                                                    params.gated);
    const uint32_t barrier = pipeline.full_barrier();
    ptx::mbarrier_arrive_expect(barrier, a.bytes() + b.bytes());
    if (!params.a.is_realigned()) a.load(pipeline.a_address(), cursor, barrier);
    if (!params.b.is_realigned()) b.load(pipeline.b_address(), cursor, barrier);
  }
};

}  // namespace jaxgemm
