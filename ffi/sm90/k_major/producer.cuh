// The producer of the kernels that want K-major operands.
// Warp 0 loads with TMA. At an address that TMA cannot take, warps 0 and 1 copy the panels instead.
// Warps 2 and 3 fetch block scales, if each column has its own.
#pragma once

#include "device/unroll.cuh"
#include "passes/panel_reader.cuh"
#include "ptx/wgmma_k_major.cuh"
#include "sm90/k_major/column_scale_fetcher.cuh"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class KMajorProducer {
 public:
  static constexpr int kRegisters = kTile.transposes_panels() ? 72 : 24;

  static __device__ int full_arrivals(const KMajorParams& params) {
    return (copies(params) ? kCopyingThreads : 1) + fetches_scales(params) * kScaleThreads;
  }

  static __device__ void prefetch_maps(const KMajorParams& params) {
    if (!copies(params)) TmaLoader<kTile, Major::kK, Major::kK>::prefetch_maps(params);
  }

  static __device__ void run(const KMajorParams& params, Pipeline& pipeline, Place place) {
    if (place.warp >= kCopyingWarps && fetches_scales(params)) {
      for_each_tile(params, place, [&](const Tile& tile) JAXGEMM_INLINE {
        ColumnScaleFetcher scales(params, tile);
        for_each_step(tile, pipeline, [&](uint32_t step) JAXGEMM_INLINE {
          scales.fetch(step, pipeline);
          ptx::mbarrier_arrive_after_copies(pipeline.full_barrier());
        });
      });
      // Its copies must not outlive it.
      ptx::copy_async_commit();
      ptx::copy_async_wait<0>();
    } else if (place.warp < kCopyingWarps && copies(params)) {
      for_each_tile(params, place, [&](const Tile& tile) JAXGEMM_INLINE {
        for_each_step(tile, pipeline, [&](uint32_t step) JAXGEMM_INLINE {
#pragma unroll 1
          for (uint32_t panel = 0; panel <= tile.panels(); ++panel)
            copy_panel(params.loader, tile, step, panel, pipeline.a_address());
          ptx::fence_async_proxy();
          ptx::mbarrier_arrive(pipeline.full_barrier());
        });
      });
    } else {
      with_constant<0, kTile.transposes_panels() ? 4
                       : kTile.swaps_operands    ? 2
                                                 : 1>(
          params.form.layout, [&](auto layout) JAXGEMM_INLINE {
            TmaLoader<kTile, Major(layout / 2), Major(layout % 2)>::run(params, pipeline, place);
          });
    }
  }

 private:
  static constexpr int kCopyingWarps = 2, kCopyingThreads = kCopyingWarps * kWarpThreads;
  static_assert(kCopyingThreads + kScaleThreads == kGroupThreads);

  static __device__ bool copies(const KMajorParams& params) {
    return kTile.transposes_panels() && params.form.copies;
  }
  static __device__ bool fetches_scales(const KMajorParams& params) {
    return kTile.arithmetic == Arithmetic::kFp8 && !kTile.swaps_operands &&
           params.form.scale_use == ScaleUse::kForEachColumn;
  }

  template <class Body>
  static __device__ __forceinline__ void for_each_tile(const KMajorParams& params, Place place,
                                                       Body body) {
    const TileOrder& order = params.order;
    Pipeline::wait_until_initialized(order.multicast.size());
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (uint32_t item = ptx::cluster_index(); item < item_count<kTile>(params);
         item += order.clusters)
      body(find_tile<kTile>(params, item, place.rank).of_sums(params.loader.gated));
  }

  template <class Fill>
  static __device__ __forceinline__ void for_each_step(const Tile& tile, Pipeline& pipeline,
                                                       Fill fill) {
#pragma unroll 1
    for (uint32_t step = tile.first_step; step < tile.first_step + tile.steps; ++step) {
      pipeline.wait_until_empty();
      fill(step);
      pipeline.advance();
    }
  }

  // Panel 0 of a stage is that of a.
  static __device__ __forceinline__ void copy_panel(const LoaderParams& params, const Tile& tile,
                                                    uint32_t step, uint32_t panel, uint32_t stage) {
    const OperandParams& operand = panel == 0 ? params.a : params.b;
    const bool is_second = panel == 2;
    const auto [outer_k, inner] = params.inner_steps(step);
    OuterIndex outer = params.outer(tile.batch);
    outer.at[kOuterAxes - 1] += outer_k;
    const PanelReader<kTile.element_bytes()> reader(
        operand.rows, operand.is_k_major, operand.span_bytes, is_second ? operand.twin_distance : 0,
        outer, panel == 0 ? tile.row : tile.column + (is_second && !params.gated) * kPanel,
        inner * kTile.depth());
    reader.template copy_loose<kCopyingThreads>(stage + panel * kPanelBytes, [](uint32_t word) {
      return kTile.arithmetic == Arithmetic::kTf32 ? ptx::round_to_even_tf32(word) : word;
    });
  }
};

}  // namespace jaxgemm
