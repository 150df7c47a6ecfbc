// Fp8Mainloop's counterpart for a few rows, with the same bits. It finds the transposed product, so
// that b is wgmma's register operand and needs no transposed copy, and an instruction is only as
// wide as a has rows. Its tiles are transposed too: their rows lie along N.
#pragma once

#include "sm90/k_major/instances.h"
#include "sm90/k_major/multiplier.cuh"
#include "sm90/k_major/step_scales.cuh"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

class SwappedMainloop {
 public:
  using Sums = Accumulators<kSwappedTile.transposed()>;

  __device__ SwappedMainloop(const KMajorParams& params, StageDescriptors first, uint32_t warp,
                             StageReleaser<Loader::kTma> releaser)
      : params_(params),
        first_a_(first.a),
        warp_(warp),
        reader_(params.form.layout == static_cast<int>(Major::kK), warp),
        releaser_(releaser) {}

  __device__ __forceinline__ void run(Sums& acc, Pipeline& pipeline, const Tile& tile) const {
    acc.for_each([](float& sum) { sum = 0; });
    pipeline.make_uniform();
    // The narrowest tile and the usual types come last, and so are tried first.
    constexpr int kLastTypes = TypePair::kCount - 1;
    with_constant<0, 3>(
        (tile.columns <= 32) + (tile.columns <= 16), [&](auto halvings) JAXGEMM_INLINE {
          with_constant<0, TypePair::kCount>(
              kLastTypes - params_.form.types.index, [&](auto types) JAXGEMM_INLINE {
                loop<kLastTypes - types, (kPanel >> halvings)>(acc.sums[0], pipeline, tile);
              });
        });
  }

 private:
  template <int kTypes, int kWidth>
  __device__ __forceinline__ void loop(float* sums, Pipeline& pipeline, const Tile& tile) const {
    constexpr int kSums = kWidth / 2;
    const bool is_scaled = params_.form.scale_use >= ScaleUse::kForEachPanel;
    // Quads have the scale of one in each 8 columns, and those of their own rows.
    StepScales<kWidth / 8, 2> scales(params_);
    if (is_scaled) {
      scales.expect(
          tile, [&](int i) { return tile.column + 8 * i + lane_group(); },
          [&](int i) { return tile.row + warp_ * kWarpRows + 2 * lane_group() + i; });
    }
    float factors[kSums];
    for (float& factor : factors) factor = 1;
    uint32_t step = 0;
#pragma unroll 1
    do {
      float partial[kSums];
      pipeline.wait_until_full();
      multiply<kTypes>(partial, pipeline);
      if (is_scaled) {
        const uint32_t lane = scales.enter(tile, step);
        const float rows[] = {scales.b.of(0, lane_group(), lane),
                              scales.b.of(1, lane_group(), lane)};
#pragma unroll
        for (int i = 0; i < kSums / 2; ++i) {
          const OwnColumn own{i};
          const float column = scales.a.of(i / 2, OwnColumn::first() + i % 2, lane);
          factors[own.top()] = column * rows[0], factors[own.bottom()] = column * rows[1];
        }
      }
      ptx::wgmma_wait<0>();
      __syncwarp();
      releaser_.release(pipeline.stage());
      pipeline.advance();
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        ptx::pin(partial[i]);
        sums[i] = fmaf(factors[i], partial[i], sums[i]);
      }
    } while (++step < tile.steps);
  }

  template <int kTypes, int kSums>
  __device__ __forceinline__ void multiply(float (&partial)[kSums],
                                           const Pipeline& pipeline) const {
    constexpr TypePair kPair{kTypes};
    ByteFragments b;
    reader_.read(pipeline.b_address(), b);
#pragma unroll
    for (int i = 0; i < 16; ++i) ptx::pin(b[i / 4][i % 4]);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      ptx::fp8_wgmma_from_registers<2 * kSums, kPair.type(kB, Arithmetic::kFp8),
                                    kPair.type(kA, Arithmetic::kFp8)>(
          partial, b[i], first_a_.plus(pipeline.offset() + i * kInstructionBytes).bits(), i > 0);
    }
    ptx::wgmma_commit();
  }

  const KMajorParams& params_;
  ptx::WgmmaDescriptor first_a_;
  uint32_t warp_;
  ByteFragmentReader reader_;
  StageReleaser<Loader::kTma> releaser_;
};

}  // namespace jaxgemm
