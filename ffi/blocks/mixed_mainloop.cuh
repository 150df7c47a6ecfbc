// Widens the pipeline's codes into registers and multiplies them by its wide operand, in the order
// of k. One step is widened while the tensor cores take the one before it.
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

  // Returns with the last step still running. Nothing may touch the sums until `finish` returns.
  //
  // There is one loop for all cases. Given several, ptxas keeps the register operands of all alive
  // at once.
  __device__ __forceinline__ void start(Sums& acc, Pipeline& pipeline, const Tile& tile) {
    const uint32_t first = tile.first_step * kTileK, end = first + tile.steps * kTileK;
    uint32_t k = first;
    acc.pin();
#pragma unroll 1
    do {
      for_constants<2>([&](auto half) JAXGEMM_INLINE {
        constexpr int kFirst = half * kBatchSteps % kConfig.stage_steps;
        if (kFirst == 0) {
          pipeline.wait_until_full();
          widener_.start_stage(pipeline);
        }
        Fragments fragments[kBatchSteps];
        widener_.template widen<kFirst>(fragments, k + half * kBatchSteps * kTileK);
        const bool follows = half > 0 || k != first;
        const auto wide = wide_.plus(pipeline.offset() + kFirst * params_.step_bytes);
        with_shape(tile, [&](auto... shape)
                             JAXGEMM_INLINE { multiply(shape..., acc, fragments, wide, follows); });
        ptx::wgmma_wait<1>();
        if (kFirst == 0 && follows) release();
        if (kFirst + kBatchSteps == kConfig.stage_steps) {
          running_ = pipeline.stage();
          pipeline.advance();
        }
      });
    } while ((k += kConfig.round_steps() * kTileK) < end);
  }

  __device__ void finish(Sums& acc) const {
    ptx::wgmma_wait<0>();
    acc.pin();
    release();
  }

 private:
  static constexpr int kBatchSteps = kConfig.batch_steps();

  // Calls `body(width, is_k_major)` with constants.
  template <class Body>
  __device__ __forceinline__ void with_shape(const Tile& tile, Body body) const {
    const auto with_width = [&](auto k_major) JAXGEMM_INLINE {
      if constexpr (!kConfig.is_skinny()) {
        with_constant<1, kConfig.widest / kColumnUnit + 1>(
            tile.columns / kColumnUnit,
            [&](auto units) JAXGEMM_INLINE { body(Constant<units * kColumnUnit>{}, k_major); });
      } else if (tile.columns == 16) {
        body(Constant<16>{}, k_major);
      } else if (k_major && tile.columns == 8) {
        body(Constant<8>{}, Constant<true>{});
      } else if (k_major && tile.columns == 32) {
        body(Constant<32>{}, Constant<true>{});
      } else {
        body(Constant<kConfig.widest>{}, k_major);
      }
    };
    if (params_.wide.k_major) return with_width(Constant<true>{});
    with_width(Constant<false>{});
  }

  template <int kWidth, int kIsKMajor>
  __device__ __forceinline__ void multiply(Constant<kWidth>, Constant<kIsKMajor>, Sums& acc,
                                           Fragments* fragments, ptx::WgmmaDescriptor wide,
                                           bool accumulate) const {
    constexpr int kInstructionBytes = kInstructionK * (kIsKMajor ? bytes_of(kType) : kSwizzleBytes);
#pragma unroll
    for (int step = 0; step < kBatchSteps; ++step) {
#pragma unroll
      for (uint32_t& pair : fragments[step].pairs) ptx::pin(pair);
    }
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kBatchSteps; ++step, wide = wide.plus(params_.step_bytes)) {
#pragma unroll
      for (int i = 0; i < kStepInstructions; ++i) {
        ptx::wgmma_from_registers<kWidth, kType, !kIsKMajor>(
            acc.sums[0], fragments[step].pairs + 4 * i, wide.plus(i * kInstructionBytes).bits(),
            accumulate || step + i > 0);
      }
    }
    ptx::wgmma_commit();
  }

  // Every lane has read the stage itself.
  __device__ void release() const {
    __syncwarp();
    releaser_.release(running_);
  }

  const MixedLoaderParams& params_;
  ptx::WgmmaDescriptor wide_;
  Widener widener_;
  StageReleaser<Loader::kTma> releaser_;
  uint32_t running_ = 0;  // the stage whose products are in flight
};

}  // namespace jaxgemm
