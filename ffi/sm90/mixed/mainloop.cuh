// Widens the pipeline's codes into registers and multiplies them by its wide operand, in the order
// of k.
#pragma once

#include "codes/fragments.cuh"
#include "codes/packed_decoder.cuh"
#include "device/unroll.cuh"
#include "epilogue/accumulators.cuh"
#include "sm90/mixed/params.h"
#include "sm90/pipeline.cuh"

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
        releaser_(releaser),
        empty_barriers_(first_stage.first_empty_barrier()) {}

  __device__ __forceinline__ void run(Sums& acc, Pipeline& pipeline, const Tile& tile,
                                      uint32_t team) {
    if constexpr (kConfig.reads_own_scales())
      widener_.start_tile(tile, tile.first_step * kTileK + team * kRoundK);
    acc.for_each([](float& sum) { sum = 0; });
    acc.pin();
    pipeline.make_uniform();
    widener_.with_form([&](auto form) JAXGEMM_INLINE {
      constexpr int kForm = form;
      if constexpr (Widener::has_loop_for_each_shape(kForm)) {
        with_shape<Widener::has_every_width(kForm) ? kColumnUnit : kPanel>(
            tile, [&](auto... shape) JAXGEMM_INLINE {
              loop<form>(acc, pipeline, tile, team,
                         [&](auto body) JAXGEMM_INLINE { body(shape...); });
            });
      } else {
        loop<form>(acc, pipeline, tile, team,
                   [&](auto body) JAXGEMM_INLINE { with_shape<kPanel>(tile, body); });
      }
    });
    acc.pin();
    if constexpr (kWatchesScales) widener_.finish(scaling(acc));
  }

  __device__ float sum_divisor() const { return widener_.sum_divisor(); }

 private:
  static constexpr int kBatchSteps = kConfig.batch_steps(), kBatchK = kBatchSteps * kTileK;
  static constexpr int kRoundK = 2 * kBatchK;
  static constexpr bool kStageIsBatch = kConfig.stage_steps == kBatchSteps;
  static constexpr bool kScalesSums = kConfig.scaling == Scaling::kSums;
  static constexpr bool kWatchesScales = kConfig.widening == Widening::kPacked && !kScalesSums;
  static_assert(!kWatchesScales || !kStageIsBatch, "no wgmma may be in flight as it looks");

  static __device__ auto scaling(Sums& acc) {
    return [&](float factor) JAXGEMM_INLINE { acc.for_each([&](float& sum) { sum *= factor; }); };
  }

  // Calls `body(width, is_k_major)` with constants. The width may exceed the tile's, but not its
  // room in a stage.
  template <int kWideUnit, class Body>
  __device__ __forceinline__ void with_shape(const Tile& tile, Body body) const {
    const auto with_width = [&](auto k_major) JAXGEMM_INLINE {
      if constexpr (kConfig.is_skinny()) {
        if (tile.columns == 16 || (!k_major && tile.columns < 16))
          return body(Constant<16>{}, k_major);
        if constexpr (k_major && kConfig.narrowest() == 8) {
          if (tile.columns == 8) return body(Constant<8>{}, k_major);
        }
        if constexpr (k_major && kConfig.widest > 32) {
          if (tile.columns == 32) return body(Constant<32>{}, k_major);
        }
        body(Constant<kConfig.widest>{}, k_major);
      } else {
        constexpr int kUnit = k_major ? kWideUnit : kPanel;
        with_constant<kPanel / kUnit, kConfig.widest / kUnit + 1>(
            ceil_div<uint32_t>(tile.columns, kUnit),
            [&](auto units) JAXGEMM_INLINE { body(Constant<units * kUnit>{}, k_major); });
      }
    };
    if (params_.wide.k_major) return with_width(Constant<true>{});
    with_width(Constant<false>{});
  }

  // In both loops, no wgmma is in flight where they turn back or end. If one were, ptxas would keep
  // its register operand alive through every other loop.
  template <int kForm, class WithShape>
  __device__ __forceinline__ void loop(Sums& acc, Pipeline& pipeline, const Tile& tile,
                                       uint32_t team, WithShape with_shape) {
    const uint32_t first = tile.first_step * kTileK, end = first + tile.steps * kTileK;
    if constexpr (kScalesSums) {
      Pipeline own = pipeline;
      own.advance(team * kConfig.round_stages());
      loop_scaling_sums<kForm>(acc, own, first + team * kRoundK, end, with_shape);
      pipeline.skip(kConfig.stages_of(tile.steps));
    } else {
      loop_scaling_weights<kForm>(acc, pipeline, first, end, with_shape);
    }
  }

  // The odd batch is widened while the tensor cores take the even one.
  template <int kForm, class WithShape>
  __device__ __forceinline__ void loop_scaling_weights(Sums& acc, Pipeline& pipeline, uint32_t k,
                                                       uint32_t end, WithShape with_shape) {
#pragma unroll 1
    do {
      uint32_t stages[2];
      for_constants<2>([&](auto odd) JAXGEMM_INLINE {
        Handover<kType> handover;
        if (!odd || kStageIsBatch) {
          pipeline.wait_until_full();
          widener_.template fetch<kForm, odd>(pipeline);
          if (!kStageIsBatch) widener_.template fetch<kForm, 1>(pipeline);
          if constexpr (kWatchesScales) handover = widener_.template expect<kForm>();
        }
        start_batch<kForm, odd>(acc, pipeline, k, with_shape, handover);
        stages[odd] = pipeline.stage();
        if (odd || kStageIsBatch) pipeline.advance();
      });
      if constexpr (kStageIsBatch) {
        ptx::wgmma_wait<1>();
        release(stages[0]);
      }
      ptx::wgmma_wait<0>();
      release(stages[1]);
    } while ((k += kRoundK) < end);
  }

  template <int kForm, class WithShape>
  __device__ __forceinline__ void loop_scaling_sums(Sums& acc, Pipeline& pipeline, uint32_t k,
                                                    uint32_t end, WithShape with_shape) {
    Sums unscaled{};
#pragma unroll 1
    for (; k < end; k += kConfig.teams() * kRoundK) {
      for_constants<2>([&](auto odd) JAXGEMM_INLINE {
        if (!odd || kStageIsBatch) {
          pipeline.wait_until_full();
          widener_.template fetch<kForm, odd>(pipeline);
        }
        start_batch<kForm, odd>(unscaled, pipeline, k, with_shape);
        if (!odd && !kStageIsBatch) widener_.template fetch<kForm, 1>(pipeline);
        const float2 scales = widener_.template sum_scales<kForm, odd>();
        ptx::wgmma_wait<0>();
        if (odd || kStageIsBatch) {
          release(pipeline.stage());
          pipeline.advance(1 + odd * (kConfig.teams() - 1) * kConfig.round_stages());
        }
        with_shape([&](auto width, auto)
                       JAXGEMM_INLINE { add_scaled<width>(acc, unscaled, scales); });
      });
    }
  }

  // Widens a batch of the round at `k`, and hands it to the tensor cores.
  template <int kForm, int kOdd, class WithShape>
  __device__ __forceinline__ void start_batch(Sums& sums, const Pipeline& pipeline, uint32_t k,
                                              WithShape with_shape, Handover<kType> handover = {}) {
    Batch<kConfig> batch;
    widener_.template widen<kForm, kOdd>(batch, k + kOdd * kBatchK);
    for (Fragments& fragments : batch)
      fragments.transform([](uint32_t pair, int) { return ptx::pin(pair), pair; });
    // Any sooner, the branch would keep the widening waiting for the scales.
    handover.settle(scaling(sums));
    const auto wide = wide_.plus(pipeline.offset() +
                                 (kStageIsBatch ? 0 : kOdd * kBatchSteps * params_.step_bytes));
    with_shape([&](auto... shape) JAXGEMM_INLINE { multiply(shape..., sums, batch, wide); });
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
    if (kConfig.widening == Widening::kAny && params_.stages_by_hand)
      ptx::mbarrier_arrive(empty_barriers_ + 8 * stage);
  }

  const MixedLoaderParams& params_;
  ptx::WgmmaDescriptor wide_;
  Widener widener_;
  StageReleaser<Loader::kTma> releaser_;
  uint32_t empty_barriers_;
};

}  // namespace jaxgemm
