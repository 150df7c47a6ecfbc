// Widens the pipeline's codes into registers and multiplies them by its wide operand, in the order
// of k. One batch of steps is widened while the tensor cores take the one before it.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/fragments.cuh"
#include "blocks/mixed_params.h"
#include "blocks/pipeline.cuh"
#include "blocks/unroll.cuh"

namespace jaxgemm {

template <MixedConfig kConfig, DType kType, class Widener>
class MixedMainloop {
 public:
  using Sums = Accumulators<kConfig.tile()>;

  __device__ MixedMainloop(const MixedLoaderParams& params, const Pipeline& first_stage,
                           uint32_t warp, StageReleaser<Loader::kTma> releaser)
      : params_(params),
        wide_(ptx::wgmma_descriptor(first_stage.b_address(), kPanelBytes)),
        widener_(params, warp),
        releaser_(releaser) {}

  __device__ __forceinline__ void run(Sums& acc, Pipeline& pipeline, const Tile& tile) {
    acc.for_each([](float& sum) { sum = 0; });
    acc.pin();
    pipeline.make_uniform();
    widener_.with_form([&](auto form) JAXGEMM_INLINE {
      if constexpr (kConfig.widening == Widening::kPacked) {
        with_shape(tile, [&](auto... shape) JAXGEMM_INLINE {
          loop<form>(acc, pipeline, tile, [&](auto body) JAXGEMM_INLINE { body(shape...); });
        });
      } else {
        loop<form>(acc, pipeline, tile, [&](auto body) JAXGEMM_INLINE { with_shape(tile, body); });
      }
    });
    acc.pin();
  }

 private:
  static constexpr int kBatchSteps = kConfig.batch_steps(), kBatchK = kBatchSteps * kTileK;
  static constexpr bool kStageIsBatch = kConfig.stage_steps == kBatchSteps;
  static constexpr bool kScalesSums = kConfig.scaling == Scaling::kSums;

  // It widens the next round's first batch while this round ends. That pays only in the leanest
  // loop.
  static constexpr bool kWorksAhead = kScalesSums && kConfig.widening == Widening::kPacked;

  // Calls `body(width, is_k_major)` with constants. The width may exceed the tile's, but not its
  // room in a stage.
  template <class Body>
  __device__ __forceinline__ void with_shape(const Tile& tile, Body body) const {
    const auto with_width = [&](auto k_major) JAXGEMM_INLINE {
      if constexpr (kConfig.has_one_width()) {
        body(Constant<kConfig.widest>{}, k_major);
      } else if constexpr (kConfig.is_skinny()) {
        if (tile.columns == 16 || (!k_major && tile.columns < 16))
          return body(Constant<16>{}, k_major);
        if constexpr (k_major) {
          if (tile.columns == 8) return body(Constant<8>{}, k_major);
          if (tile.columns == 32) return body(Constant<32>{}, k_major);
        }
        body(Constant<kConfig.widest>{}, k_major);
      } else {
        constexpr int kUnit = k_major ? kConfig.width_unit() : kPanel;
        with_constant<kPanel / kUnit, kConfig.widest / kUnit + 1>(
            ceil_div<uint32_t>(tile.columns, kUnit),
            [&](auto units) JAXGEMM_INLINE { body(Constant<units * kUnit>{}, k_major); });
      }
    };
    if (params_.wide.k_major) return with_width(Constant<true>{});
    with_width(Constant<false>{});
  }

  // No wgmma is in flight where the loop turns back or ends. If one were, ptxas would keep its
  // register operand alive through every other loop.
  template <int kForm, class WithShape>
  __device__ __forceinline__ void loop(Sums& acc, Pipeline& pipeline, const Tile& tile,
                                       WithShape with_shape) {
    uint32_t k = tile.first_step * kTileK;
    const uint32_t end = k + tile.steps * kTileK;
    const uint32_t extra_offset = pipeline.extra_address() - pipeline.a_address();
    Batch<kConfig> batches[2];
    Sums unscaled[2] = {};
    const auto fetch = [&](auto odd, uint32_t stage) JAXGEMM_INLINE {
      widener_.template fetch<kForm, odd>(stage, extra_offset);
      if (!kStageIsBatch) widener_.template fetch<kForm, 1>(stage, extra_offset);
    };
    const auto take_stage = [&](auto odd) JAXGEMM_INLINE {
      pipeline.wait_until_full();
      fetch(odd, pipeline.a_address());
    };
    const auto widen = [&](auto odd) JAXGEMM_INLINE {
      widener_.template widen<kForm, odd>(batches[odd], k + odd * kBatchK);
      for (Fragments& fragments : batches[odd])
        fragments.transform([](uint32_t pair, int) { return ptx::pin(pair), pair; });
    };
    constexpr Constant<0> kEven;
    if constexpr (kWorksAhead) take_stage(kEven), widen(kEven);
#pragma unroll 1
    do {
      uint32_t stages[2], address;
      float2 scales[2];
      for_constants<2>([&](auto odd) JAXGEMM_INLINE {
        if (odd ? kStageIsBatch : !kWorksAhead) take_stage(odd);
        if (odd || !kWorksAhead) widen(odd);
        const auto wide = wide_.plus(pipeline.offset() +
                                     (kStageIsBatch ? 0 : odd * kBatchSteps * params_.step_bytes));
        Sums& sums = kScalesSums ? unscaled[odd] : acc;
        with_shape([&](auto... shape)
                       JAXGEMM_INLINE { multiply(shape..., sums, batches[odd], wide); });
        if constexpr (kScalesSums) scales[odd] = widener_.template sum_scales<kForm, odd>();
        stages[odd] = pipeline.stage();
        address = pipeline.a_address();
        if (odd || kStageIsBatch) pipeline.advance();
      });
      k += 2 * kBatchK;
      if constexpr (kWorksAhead) {
        // After the last round it widens the same stage again, which costs less than a branch.
        if (k < end) pipeline.wait_until_full(), address = pipeline.a_address();
        fetch(kEven, address);
      }
      for_constants<2>([&](auto odd) JAXGEMM_INLINE {
        if (odd && kWorksAhead) widen(kEven);
        if (odd || kStageIsBatch || kScalesSums) ptx::wgmma_wait<!odd>();
        if (odd || kStageIsBatch) release(stages[odd]);
        if constexpr (kScalesSums) {
          with_shape([&](auto width, auto)
                         JAXGEMM_INLINE { add_scaled<width>(acc, unscaled[odd], scales[odd]); });
        }
      });
    } while (k < end);
  }

  template <int kWidth, int kIsKMajor>
  static __device__ __forceinline__ void multiply(Constant<kWidth>, Constant<kIsKMajor>, Sums& sums,
                                                  Batch<kConfig>& batch,
                                                  ptx::WgmmaDescriptor wide) {
    constexpr int kInstructionBytes = kInstructionK * (kIsKMajor ? bytes_of(kType) : kSwizzleBytes);
    constexpr int kStepBytes = kIsKMajor ? kWidth * kSwizzleBytes : kPanelBytes;
    ptx::wgmma_fence();
    for_constants<kBatchSteps * kStepInstructions>([&](auto i) JAXGEMM_INLINE {
      constexpr int kStep = i / kStepInstructions, kInStep = i % kStepInstructions;
      ptx::wgmma_from_registers<kWidth, kType, !kIsKMajor, !kScalesSums || (i > 0)>(
          sums.sums[0], batch[kStep].pairs + 4 * kInStep,
          wide.plus(kStep * kStepBytes + kInStep * kInstructionBytes).bits());
    });
    ptx::wgmma_commit();
  }

  template <int kWidth>
  static __device__ __forceinline__ void add_scaled(Sums& acc, Sums& unscaled, float2 scales) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      ptx::pin(unscaled.sums[0][i]);
      acc.sums[0][i] = fmaf(unscaled.sums[0][i], i % 4 < 2 ? scales.x : scales.y, acc.sums[0][i]);
    }
  }

  // Every lane has read the stage itself.
  __device__ void release(uint32_t stage) const {
    __syncwarp();
    releaser_.release(stage);
  }

  const MixedLoaderParams& params_;
  ptx::WgmmaDescriptor wide_;
  Widener widener_;
  StageReleaser<Loader::kTma> releaser_;
};

}  // namespace jaxgemm
