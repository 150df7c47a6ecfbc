// WgmmaMainloop's counterpart for fp8, whose accumulator keeps only 13 bits. Each step is summed
// from zero, in two halves of the tile, and then scaled and added in f32. Meanwhile the tensor
// cores have the other half, or another group's.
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
    constexpr int kUnscaled = static_cast<int>(ScaleUse::kOnTheSum);
    // Past a narrower tile, wgmma reads what the ring holds into sums that are not stored.
    constexpr int kFewestPanels = kTile.promotes_in_turn() ? kTile.b_panels() : 1;
    acc.for_each([](float& sum) { sum = 0; });
    acc.pin();
    const int use = max(static_cast<int>(params_.form.scale_use), kUnscaled);
    with_constant<0, TypePair::kCount>(params_.form.types.index, [&](auto types) JAXGEMM_INLINE {
      with_constant<kUnscaled, kUnscaled + 3>(use, [&](auto use) JAXGEMM_INLINE {
        with_constant<kFewestPanels, kTile.b_panels() + 1>(
            tile.panels(), [&](auto panels) JAXGEMM_INLINE {
              run<types, ScaleUse(int{use}), panels * kPanel / 2>(acc.sums[0], pipeline, steps,
                                                                  tile);
            });
      });
    });
  }

  __device__ void finish(Accumulators<kTile>&) const {}

 private:
  template <int kTypes, int kFirst, int kSums>
  __device__ __forceinline__ void multiply(float (&half)[kSums], const Pipeline& pipeline) const {
    const auto a = first_.a.plus(pipeline.offset()),
               b = first_.b.plus(pipeline.offset() + kFirst * kSwizzleBytes);
    ptx::wgmma_fence();
    multiply_step<kTile.arithmetic, kTypes, 2 * kSums>(half, a, b, false);
    ptx::wgmma_commit();
  }

  template <int kStillRunning, int kSums>
  static __device__ __forceinline__ void wait_for(float (&half)[kSums]) {
    ptx::wgmma_wait<kStillRunning>();
#pragma unroll
    for (float& sum : half) ptx::pin(sum);
  }

  template <int kTypes, ScaleUse kUse, int kHalf>
  __device__ __forceinline__ void run(float* sums, Pipeline& pipeline, uint32_t steps,
                                      const Tile& tile) const {
    constexpr bool kInTurn = kTile.promotes_in_turn(),
                   kReadsTableLate = kUse == ScaleUse::kForEachColumn;
    // Loads wait long behind wgmma for shared memory. So where there are registers for it, a step
    // sends for the next one's scales.
    StepScales<kTile, kUse> next;
    const auto load_scales = [&]() JAXGEMM_INLINE {
      next = {params_.scales, pipeline.table_address(), warp_};
    };
    const auto wait_for_stage = [&]() JAXGEMM_INLINE {
      pipeline.wait_until_full();
      if constexpr (!kInTurn) load_scales();
    };
    wait_for_stage();
#pragma unroll 1
    do {
      float halves[kInTurn ? 1 : 2][kHalf / 2];
      auto &left = halves[0], &right = halves[!kInTurn];
      transposer_.prepare(pipeline, tile);
      multiply<kTypes, 0>(left, pipeline);
      if constexpr (kInTurn) {
        load_scales();
      } else {
        multiply<kTypes, kHalf>(right, pipeline);
      }
      const StepScales<kTile, kUse> scales = next;
      wait_for<!kInTurn>(left);
      scales.template add<0>(sums, left);
      if constexpr (kInTurn) multiply<kTypes, kHalf>(right, pipeline);
      const uint32_t stage = pipeline.stage();
      pipeline.advance();
      if (--steps > 0) wait_for_stage();
      wait_for<0>(right);
      if constexpr (!kReadsTableLate) releaser_.release(stage);
      scales.template add<kHalf>(sums, right);
      if constexpr (kReadsTableLate) __syncwarp(), releaser_.release(stage);
    } while (steps > 0);
  }

  const KMajorParams& params_;
  StageDescriptors first_;
  uint32_t warp_;
  PanelTransposer<kTile> transposer_;
  StageReleaser<kTile.loader> releaser_;
};

}  // namespace jaxgemm
