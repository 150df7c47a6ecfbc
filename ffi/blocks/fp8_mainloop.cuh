// WgmmaMainloop's counterpart for fp8, whose accumulator keeps only 13 bits. Each step is summed
// from zero, 128 columns at a time, and then scaled and added in f32. While one group does that,
// another has the tensor cores.
#pragma once

#include "blocks/block_scales.cuh"
#include "blocks/k_major_multiplier.cuh"
#include "blocks/panel_transposer.cuh"
#include "blocks/wgmma_mainloop.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class Fp8Mainloop {
 public:
  __device__ Fp8Mainloop(const KMajorParams& params, StageDescriptors first, uint32_t warp,
                         StageReleaser<kTile.loader> releaser)
      : params_(params),
        first_(first),
        warp_(warp),
        transposer_(params.loader, warp),
        releaser_(releaser) {}

  template <class Meanwhile>
  __device__ __forceinline__ void start(Accumulators<kTile>& acc, Pipeline& pipeline,
                                        uint32_t steps, const Tile& tile, Meanwhile) {
    acc.for_each([](float& sum) { sum = 0; });

    const int use = max(static_cast<int>(params_.scales.use), kUnscaled);
    with_constant<0, TypePair::kCount>(params_.types.index, [&](auto types) JAXGEMM_INLINE {
      with_constant<kUnscaled, kUnscaled + 3>(use, [&](auto use) JAXGEMM_INLINE {
#pragma unroll 1
        do {
          multiply_stage<types, ScaleUse(int{use})>(acc, pipeline, tile);
        } while (--steps > 0);
      });
    });
  }

  __device__ void finish(Accumulators<kTile>&) const {}

 private:
  static constexpr int kPartColumns = 2 * kPanel, kParts = kTile.widest / kPartColumns;
  static constexpr int kPerPanel = Accumulators<kTile>::kPerPanel;
  static constexpr int kUnscaled = static_cast<int>(ScaleUse::kOnTheSum);

  template <int kTypes, ScaleUse kUse>
  __device__ __forceinline__ void multiply_stage(Accumulators<kTile>& acc, Pipeline& pipeline,
                                                 const Tile& tile) const {
    pipeline.wait_until_full();
    transposer_.prepare(pipeline, tile);
    for_constants<kParts>([&](auto index) JAXGEMM_INLINE {
      constexpr int kColumn = index * kPartColumns;
      if (index > 0 && tile.columns <= kColumn) return;
      const auto a = first_.a.plus(pipeline.offset()),
                 b = first_.b.plus(pipeline.offset() + 2 * index * kPanelBytes);
      const bool is_last = index == kParts - 1 || tile.columns <= kColumn + kPartColumns;
      with_constant<1, 3>(1 + (tile.columns > kColumn + kPanel), [&](auto panels) JAXGEMM_INLINE {
        float part[panels * kPerPanel];
        ptx::wgmma_fence();
        multiply_panels<kTile.arithmetic, kTypes, panels>(part, a, b, false);
        ptx::wgmma_commit();
        promote<kUse>(acc.sums[0] + kColumn / 2, part, kColumn, pipeline, is_last);
      });
    });
    pipeline.advance();
  }

  // Waits for the part, and frees the stage after its last one.
  template <ScaleUse kUse, int kPartSums>
  __device__ __forceinline__ void promote(float* sums, float (&part)[kPartSums], int column,
                                          const Pipeline& pipeline, bool is_last) const {
    const auto wait = [&]() JAXGEMM_INLINE {
      ptx::wgmma_wait<0>();

#pragma unroll
      for (float& sum : part) ptx::pin(sum);
    };
    const auto release = [&]() JAXGEMM_INLINE {
      if (is_last) releaser_.release(pipeline.stage());
    };
    if constexpr (kUse == ScaleUse::kOnTheSum) {
      wait();
      release();
#pragma unroll
      for (int i = 0; i < kPartSums; ++i) sums[i] += part[i];
    } else {
      const StepScales<kTile> scales(params_.scales, pipeline.table_address(), warp_);
      const auto add = [&](int i, float of_column) JAXGEMM_INLINE {
        sums[i] = fmaf((i % 4 < 2 ? scales.rows.x : scales.rows.y) * of_column, part[i], sums[i]);
      };
      if constexpr (kUse == ScaleUse::kForEachPanel) {
        const float2 panels = scales.of_panels(column / kPanel);
        wait();
        release();
#pragma unroll
        for (int i = 0; i < kPartSums; ++i) add(i, i < kPerPanel ? panels.x : panels.y);
      } else {
        wait();
#pragma unroll
        for (int i = 0; i < kPartSums; i += 4) {
          const float2 two = scales.of_columns(column + 2 * i);
#pragma unroll
          for (int j = 0; j < 4; ++j) add(i + j, j % 2 ? two.y : two.x);
        }
        __syncwarp();
        release();
      }
    }
  }

  const KMajorParams& params_;
  StageDescriptors first_;
  uint32_t warp_;
  PanelTransposer<kTile> transposer_;
  StageReleaser<kTile.loader> releaser_;
};

}  // namespace jaxgemm
