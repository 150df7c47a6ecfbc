// The producer of the kernels that want K-major operands.
// Warp 0 loads with TMA. At an address that TMA cannot take, warps 0 and 1 copy the panels instead.
// Warps 2 and 3 fetch block scales, if each column has its own.
#pragma once

#include "passes/panels.cuh"
#include "ptx/wgmma.cuh"
#include "sm90/k_major/params.h"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {

inline constexpr int kScaleThreads = 2 * kWarpThreads;

// Block scales that differ for each column, which are too many for a consumer's registers. Two
// warps copy them into a table for each step. If they lie along K, that is four steps at a time,
// for the reason in step_scales.cuh. This is one thread's share of a tile's.
class ColumnScaleFetcher {
 public:
  __device__ ColumnScaleFetcher(const KMajorParams& params, const Tile& tile)
      : scales_(params.scales),
        matrix_(scales_.b.outer.offset(params.loader.outer.likely_first(tile.batch))),
        column_(tile.column),
        columns_(tile.panels() * kPanel),
        end_(tile.first_step + tile.steps) {}

  // Once the step's stage is empty.
  __device__ __forceinline__ void fetch(uint32_t step, const Pipeline& pipeline) {
    if (step < unfetched_) return;
    const uint32_t shift = scales_.b.k_stride < scales_.b.free_stride ? 2 : 0;
    const uint32_t steps = min_of(min_of(1u << shift, pipeline.stages() + 1), end_ - step);
    unfetched_ = step + steps;
    const uint32_t thread = threadIdx.x % kScaleThreads, ahead = thread % (1u << shift);
    if (ahead >= steps) return;
    const uint32_t line = matrix_ + scales_.block_steps(step + ahead).quotient * scales_.b.k_stride;
    const uint32_t table = pipeline.table_address(ahead), spacing = kScaleThreads >> shift;
#pragma unroll 1
    for (uint32_t first = thread >> shift; first < columns_; first += kAtOnce * spacing) {
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        const uint32_t i = first + turn * spacing, offset = line + scales_.b.offset(column_ + i);
        if (i < columns_)
          ptx::copy_async_piece<4>(table + 4 * i, scales_.b.tensor.address + offset, 4);
      }
    }
  }

 private:
  static constexpr int kAtOnce = 4;

  const ScaleParams& scales_;
  uint32_t matrix_;  // an offset, since the producer has few registers
  uint32_t column_, columns_, end_, unfetched_ = 0;
};

template <TileConfig kTile>
class KMajorProducer {
 public:
  static constexpr int kRegisters = kTile.transposes_panels() ? 72 : 24;

  static __device__ int full_arrivals(const KMajorParams& params) {
    return (copies(params) ? kCopyingThreads : 1) + fetches_scales(params) * kScaleThreads;
  }

  static __device__ void prefetch_maps(const KMajorParams& params) {
    if (!copies(params)) MatrixLoader<kTile, Major::kK, Major::kK>::prefetch_maps(params);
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
      ptx::copy_async_finish();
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
            MatrixLoader<kTile, Major(layout / 2), Major(layout % 2)>::run(params, pipeline, place);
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

  static __device__ __forceinline__ void for_each_tile(const KMajorParams& params, Place place,
                                                       auto body) {
    Pipeline::wait_to_load(params.order.multicast.size());
#pragma unroll 1
    for (Walk auto walk = start_walk<kTile>(params, place.rank); !walk.done(); walk.next())
      body(walk.tile().of_sums(params.loader.gated));
  }

  static __device__ __forceinline__ void for_each_step(const Tile& tile, Pipeline& pipeline,
                                                       auto fill) {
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
