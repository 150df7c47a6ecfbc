// WgmmaMainloop's counterpart where one operand goes through registers, with the same bits. A group
// waits for each step, and reads the next one's fragments meanwhile. The tensor cores then have the
// other group's.
#pragma once

#include "device/unroll.cuh"
#include "sm90/registers/reader.cuh"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class RegisterMainloop {
  static constexpr bool kSwaps = kTile.swaps_operands;
  static constexpr TileConfig kSums = kSwaps ? kTile.transposed() : kTile;

 public:
  __device__ RegisterMainloop(const DenseParams& params, StageDescriptors first, uint32_t warp,
                              StageReleaser<kTile.loader> releaser)
      : shared_(kSwaps ? first.a : first.b),
        reader_(params.loader.b.is_k_major, warp),
        releaser_(releaser) {}

  __device__ __forceinline__ void run(Accumulators<kSums>& acc, Pipeline& pipeline,
                                      const Tile& tile) const {
    start(acc, pipeline, tile.steps, tile, nullptr);
  }

  __device__ __forceinline__ void start(Accumulators<kSums>& acc, Pipeline& pipeline,
                                        uint32_t steps, const Tile& tile,
                                        auto /*meanwhile*/) const {
    constexpr int kUnit = kSwaps ? kTile.row_unit() : kColumnUnit;
    acc.for_each([](float& sum) { sum = 0; });
    acc.pin();
    pipeline.make_uniform();
    with_constant<1, kSums.widest / kUnit + 1>(
        tile.columns / kUnit,
        [&](auto units) JAXGEMM_INLINE { loop<units * kUnit>(acc, pipeline, steps); });
    acc.pin();
  }

  __device__ void finish(Accumulators<kSums>&) const {}

 private:
  template <int kWidth>
  __device__ __forceinline__ void loop(Accumulators<kSums>& acc, Pipeline& pipeline,
                                       uint32_t steps) const {
    StageFragments next, fragments;
    const auto load_next = [&]() JAXGEMM_INLINE {
      pipeline.wait_until_full();
      reader_.load(kSwaps ? pipeline.b_address() : pipeline.a_address(), next);
    };
    load_next();
#pragma unroll 1
    do {
      reader_.sort(next, fragments);
#pragma unroll
      for (int i = 0; i < 4 * kStageInstructions; ++i) ptx::pin(fragments[i / 4][i % 4]);
      const ptx::WgmmaDescriptor shared = shared_.plus(pipeline.offset());
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kStageInstructions; ++i) {
        ptx::wgmma_from_registers<kWidth, DType::kF32, false, true>(
            acc.sums[0], fragments[i], shared.plus(i * kSwizzleBytes / kStageInstructions).bits());
      }
      ptx::wgmma_commit();
      const uint32_t stage = pipeline.stage();
      pipeline.advance();
      if (--steps > 0) load_next();
      ptx::wgmma_wait<0>();
      __syncwarp();
      releaser_.release(stage);
    } while (steps > 0);
  }

  ptx::WgmmaDescriptor shared_;  // the other operand, in the ring's first stage
  StageReader<kSwaps> reader_;
  StageReleaser<kTile.loader> releaser_;
};

}  // namespace jaxgemm
