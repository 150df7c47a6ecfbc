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

  __device__ float sum_factor() const { return widener_.sum_factor(); }

  __device__ __forceinline__ void run(Sums& acc, Pipeline& pipeline, const Tile& tile) {
    acc.for_each([](float& sum) { sum = 0; });
    acc.pin();
    pipeline.make_uniform();
    widener_.with_form([&](auto form) JAXGEMM_INLINE {
      if constexpr (kConfig.widening == Widening::kPacked) {
        with_shape(tile, [&](auto... shape) JAXGEMM_INLINE {
          loop<form>(pipeline, tile,
                     [&](auto&... batch) JAXGEMM_INLINE { multiply(shape..., acc, batch...); });
        });
      } else {
        loop<form>(pipeline, tile, [&](auto&... batch) JAXGEMM_INLINE {
          with_shape(tile,
                     [&](auto... shape) JAXGEMM_INLINE { multiply(shape..., acc, batch...); });
        });
      }
    });
    acc.pin();
  }

 private:
  static constexpr int kBatchSteps = kConfig.batch_steps(), kBatchK = kBatchSteps * kTileK;
  static constexpr bool kStageIsBatch = kConfig.stage_steps == kBatchSteps;

  // Calls `body(width, is_k_major)` with constants. The width may exceed the tile's, but not its
  // room in a stage.
  template <class Body>
  __device__ __forceinline__ void with_shape(const Tile& tile, Body body) const {
    const auto in_units = [&](auto unit, auto k_major) JAXGEMM_INLINE {
      with_constant<kPanel / unit, kConfig.widest / unit + 1>(
          ceil_div<uint32_t>(tile.columns, unit),
          [&](auto units) JAXGEMM_INLINE { body(Constant<units* decltype(unit){}>{}, k_major); });
    };
    constexpr Constant<true> kKMajor;
    if (!params_.wide.k_major) {
      if constexpr (kConfig.is_skinny()) {
        if (tile.columns <= 16) return body(Constant<16>{}, Constant<false>{});
      }
      return in_units(Constant<kPanel>{}, Constant<false>{});
    }
    if constexpr (kConfig.is_skinny()) {
      if (tile.columns == 16) return body(Constant<16>{}, kKMajor);
      if (tile.columns == 8) return body(Constant<8>{}, kKMajor);
      if (tile.columns == 32) return body(Constant<32>{}, kKMajor);
    }
    in_units(Constant<kConfig.width_unit()>{}, kKMajor);
  }

  // No wgmma is in flight where the loop turns back or ends. If one were, ptxas would keep its
  // register operand alive through every other loop.
  template <int kForm, class Multiply>
  __device__ __forceinline__ void loop(Pipeline& pipeline, const Tile& tile, Multiply multiply) {
    uint32_t k = tile.first_step * kTileK;
    const uint32_t end = k + tile.steps * kTileK;
    const auto start_stage = [&]() JAXGEMM_INLINE {
      pipeline.wait_until_full();
      widener_.template start_stage<kForm>(pipeline);
    };
    Batch<kConfig> even, odd;
    const auto widen_even = [&]() JAXGEMM_INLINE {
      start_stage();
      widener_.template widen<kForm, 0>(even, k);
    };
    // A wide tile must not keep the tensor cores waiting between rounds, so it works ahead.
    constexpr bool kWorksAhead = !kConfig.is_skinny();
    if constexpr (kWorksAhead) widen_even();
#pragma unroll 1
    do {
      if constexpr (!kWorksAhead) widen_even();
      auto wide = wide_.plus(pipeline.offset());
      const uint32_t even_stage = pipeline.stage();
      multiply(even, wide);
      if constexpr (kStageIsBatch) {
        pipeline.advance();
        start_stage();
      }
      widener_.template widen<kForm, kStageIsBatch ? 0 : kBatchSteps>(odd, k + kBatchK);
      wide = kStageIsBatch ? wide_.plus(pipeline.offset())
                           : wide.plus(kBatchSteps * params_.step_bytes);
      const uint32_t odd_stage = pipeline.stage();
      multiply(odd, wide);
      pipeline.advance();
      k += 2 * kBatchK;
      if constexpr (kStageIsBatch) {
        ptx::wgmma_wait<1>();
        release(even_stage);
      }
      if (kWorksAhead && k < end) {
        widen_even();
        pin(even);
      }
      ptx::wgmma_wait<0>();
      release(odd_stage);
      ptx::pin(k);  // or the compiler joins the two tests, and copies the loop
    } while (k < end);
  }

  static __device__ __forceinline__ void pin(Batch<kConfig>& batch) {
#pragma unroll
    for (int i = 0; i < kBatchSteps * Fragments::kPairs; ++i) {
      ptx::pin(batch[i / Fragments::kPairs].pairs[i % Fragments::kPairs]);
    }
  }

  template <int kWidth, int kIsKMajor>
  __device__ __forceinline__ void multiply(Constant<kWidth>, Constant<kIsKMajor>, Sums& acc,
                                           Batch<kConfig>& batch, ptx::WgmmaDescriptor wide) const {
    constexpr int kInstructionBytes = kInstructionK * (kIsKMajor ? bytes_of(kType) : kSwizzleBytes);
    constexpr int kStepBytes = kIsKMajor ? kWidth * kSwizzleBytes : kPanelBytes;
    pin(batch);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kBatchSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kStepInstructions; ++i) {
        ptx::wgmma_from_registers<kWidth, kType, !kIsKMajor>(
            acc.sums[0], batch[step].pairs + 4 * i,
            wide.plus(step * kStepBytes + i * kInstructionBytes).bits());
      }
    }
    ptx::wgmma_commit();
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
