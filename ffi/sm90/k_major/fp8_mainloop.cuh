// WgmmaMainloop's counterpart for fp8, whose accumulator keeps only 13 bits. Each step is summed
// from zero, in two halves of the tile, and then scaled and added in f32. Meanwhile the tensor
// cores have the other half, or another group's.
#pragma once

#include "sm90/k_major/multiplier.cuh"
#include "sm90/k_major/step_scales.cuh"
#include "sm90/wgmma_mainloop.cuh"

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
        releaser_(releaser),
        scales_(params) {}

  // Quads have their two rows' scales, and the first few those of a panel each.
  __device__ __forceinline__ void expect(const Tile& tile) {
    if (params_.form.scale_use < ScaleUse::kForEachPanel) return;
    scales_.expect(
        tile, [&](int i) { return tile.row + warp_ * kWarpRows + lane_group() + 8 * i; },
        [&](int) { return tile.column + lane_group() % kTile.b_panels() * kPanel; });
  }

  __device__ __forceinline__ void start(Accumulators<kTile>& acc, Pipeline& pipeline,
                                        uint32_t steps, const Tile& tile, auto /*meanwhile*/) {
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

  // A thread's scales of one step.
  struct Factors {
    float top, bottom, panels[kTile.b_panels()];
    uint32_t columns;  // in the step's table
  };

  template <ScaleUse kUse, int kPanels>
  __device__ __forceinline__ Factors factors_in(uint32_t lane, const Pipeline& pipeline) const {
    Factors factors;
    if constexpr (kUse >= ScaleUse::kForEachPanel) {
      factors.top = scales_.a.of(0, lane_group(), lane);
      factors.bottom = scales_.a.of(1, lane_group(), lane);
    }
    if constexpr (kUse == ScaleUse::kForEachPanel) {
#pragma unroll
      for (int i = 0; i < kPanels; ++i) factors.panels[i] = scales_.b.of(0, i, lane);
    }
    factors.columns = pipeline.table_address() + 4 * OwnColumn::first();
    return factors;
  }

  // Adds a step's sums, of the columns from `kFirst` on, to the tile's.
  template <ScaleUse kUse, int kFirst, int kSums>
  static __device__ __forceinline__ void add(float* sums, const float (&step)[kSums],
                                             const Factors& factors) {
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      const int column = kFirst + 2 * i;
      float2 two;
      if constexpr (kUse == ScaleUse::kForEachPanel)
        two.x = two.y = factors.panels[column / kPanel];
      if constexpr (kUse == ScaleUse::kForEachColumn)
        two = ptx::load_shared<float2>(factors.columns + 4 * column);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float& sum = sums[column / 2 + j];
        if constexpr (kUse < ScaleUse::kForEachPanel) {
          sum += step[i + j];
        } else {
          const float scale = (j < 2 ? factors.top : factors.bottom) * (j % 2 ? two.y : two.x);
          sum = fmaf(scale, step[i + j], sum);
        }
      }
    }
  }

  template <int kTypes, ScaleUse kUse, int kHalf>
  __device__ __forceinline__ void run(float* sums, Pipeline& pipeline, uint32_t steps,
                                      const Tile& tile) {
    constexpr bool kInTurn = kTile.promotes_in_turn(),
                   kReadsTable = kUse == ScaleUse::kForEachColumn;
    constexpr int kPanels = 2 * kHalf / kPanel;
    uint32_t step = 0;
    const auto enter_step = [&]() JAXGEMM_INLINE {
      return kUse >= ScaleUse::kForEachPanel ? scales_.enter(tile, step, !kReadsTable) : 0;
    };
    // A warp can issue nothing until its last wgmma has begun, and shuffles then wait behind it for
    // shared memory. So a step's go out during the step before.
    Factors factors = factors_in<kUse, kPanels>(enter_step(), pipeline);
    pipeline.wait_until_full();
#pragma unroll 1
    do {
      float halves[kInTurn ? 1 : 2][kHalf / 2];
      auto &left = halves[0], &right = halves[!kInTurn];
      transposer_.prepare(pipeline, tile);
      multiply<kTypes, 0>(left, pipeline);
      if constexpr (!kInTurn) multiply<kTypes, kHalf>(right, pipeline);
      ++step;
      const uint32_t lane = enter_step();
      wait_for<!kInTurn>(left);
      add<kUse, 0>(sums, left, factors);
      if constexpr (kInTurn) multiply<kTypes, kHalf>(right, pipeline);
      const uint32_t stage = pipeline.stage();
      pipeline.advance();
      Factors next;
      if constexpr (kInTurn) next = factors_in<kUse, kPanels>(lane, pipeline);
      if (step < steps) pipeline.wait_until_full();
      wait_for<0>(right);
      if constexpr (!kReadsTable) releaser_.release(stage);
      add<kUse, kHalf>(sums, right, factors);
      if constexpr (kReadsTable) __syncwarp(), releaser_.release(stage);
      if constexpr (!kInTurn) next = factors_in<kUse, kPanels>(lane, pipeline);
      factors = next;
    } while (step < steps);
  }

  const KMajorParams& params_;
  StageDescriptors first_;
  uint32_t warp_;
  PanelTransposer<kTile> transposer_;
  StageReleaser<kTile.loader> releaser_;
  StepScales<2, 1> scales_;
};

}  // namespace jaxgemm
