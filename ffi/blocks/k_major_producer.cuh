// The producer of the kernels that want K-major operands.
// Warp 0 loads with TMA. At an address that TMA cannot take, warps 0 to 2 copy a panel each
// instead. Warp 3 fetches any block scales.
#pragma once

#include "blocks/block_scales.cuh"
#include "blocks/panel_reader.cuh"
#include "blocks/tma_loader.cuh"
#include "blocks/unroll.cuh"
#include "ptx/convert.cuh"
#include "ptx/mma.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class KMajorProducer {
 public:
  static constexpr int kRegisters = kTile.transposes_panels() ? 64 : 24;

  static __device__ int full_arrivals(const KMajorParams& params) {
    return (copies(params.loader) ? kCopyingWarps * kWarpThreads : 1) +
           has_block_scales(params) * kWarpThreads;
  }

  static __device__ void prefetch_maps(const LoaderParams& params) {
    if (!copies(params)) TmaLoader<kTile, Major::kK, Major::kK>::prefetch_maps(params);
  }

  static __device__ void run(const KMajorParams& params, Pipeline& pipeline, Place place) {
    if (place.warp == kCopyingWarps && has_block_scales(params)) {
      for_each_stage(params, pipeline, place, [&](const Tile& tile, uint32_t step) JAXGEMM_INLINE {
        fetch_block_scales<kTile>(params, tile, step, pipeline.table_address());
        ptx::mbarrier_arrive_after_copies(pipeline.full_barrier());
      });
      // Its copies must not outlive it.
      ptx::copy_async_commit();
      ptx::copy_async_wait<0>();
    } else if (place.warp < kCopyingWarps && copies(params.loader)) {
      for_each_stage(params, pipeline, place, [&](const Tile& tile, uint32_t step) JAXGEMM_INLINE {
        copy_panel(params.loader, tile, step, place.warp, pipeline.a_address());
        ptx::fence_async_proxy();
        ptx::mbarrier_arrive(pipeline.full_barrier());
      });
    } else {
      with_constant<0, kTile.transposes_panels() ? 4 : 1>(
          2 * !params.loader.a.is_k_major + !params.loader.b.is_k_major,
          [&](auto layout) JAXGEMM_INLINE {
            TmaLoader<kTile, Major(layout / 2), Major(layout % 2)>::run(params, pipeline, place);
          });
    }
  }

 private:
  static constexpr int kCopyingWarps = 3, kPiecesAtOnce = 2;

  static __device__ bool copies(const LoaderParams& params) {
    return kTile.transposes_panels() && params.a.is_realigned();
  }
  static __device__ bool has_block_scales(const KMajorParams& params) {
    return kTile.arithmetic == Arithmetic::kFp8 && params.scales.are_in_blocks();
  }

  template <class Fill>
  static __device__ __forceinline__ void for_each_stage(const KMajorParams& params,
                                                        Pipeline& pipeline, Place place,
                                                        Fill fill) {
    const TileOrder& order = params.order;
    Pipeline::wait_until_initialized(order.multicast.size());
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (uint32_t item = ptx::cluster_index(); item < order.items; item += order.clusters) {
      const Tile tile = order.tile(item, place.rank).of_sums(params.loader.gated);
#pragma unroll 1
      for (uint32_t step = tile.first_step; step < tile.first_step + tile.steps; ++step) {
        pipeline.wait_until_empty();
        fill(tile, step);
        pipeline.advance();
      }
    }
  }

  // Panel 0 of a stage is that of a.
  static __device__ __forceinline__ void copy_panel(const LoaderParams& params, const Tile& tile,
                                                    uint32_t step, uint32_t panel, uint32_t stage) {
    if (panel > tile.panels()) return;
    const OperandParams& operand = panel == 0 ? params.a : params.b;
    const bool is_second = panel == 2;
    const auto [outer_k, inner] = params.inner_steps(step);
    OuterIndex outer = params.outer(tile.batch);
    outer.at[kOuterAxes - 1] += outer_k;
    const PanelReader<kTile.element_bytes()> reader(
        operand.rows, operand.is_k_major, operand.span_bytes, is_second ? operand.twin_distance : 0,
        outer, panel == 0 ? tile.row : tile.column + (is_second && !params.gated) * kPanel,
        inner * kTile.depth());
#pragma unroll 1
    for (uint32_t first = lane_index(); first < kPanelPieces;
         first += kPiecesAtOnce * kWarpThreads) {
      LoosePiece pieces[kPiecesAtOnce];
#pragma unroll
      for (int i = 0; i < kPiecesAtOnce; ++i) reader.load(first + i * kWarpThreads, pieces[i]);
#pragma unroll
      for (int i = 0; i < kPiecesAtOnce; ++i) {
        reader.store(stage + panel * kPanelBytes, first + i * kWarpThreads, pieces[i],
                     [](uint32_t word) {
                       return kTile.arithmetic == Arithmetic::kTf32 ? round_as_tma(word) : word;
                     });
      }
    }
  }

  static __device__ uint32_t round_as_tma(uint32_t bits) {
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
  }
};

}  // namespace jaxgemm
