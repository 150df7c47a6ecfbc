// WgmmaMainloop's counterpart for split f32. A row of a stage holds 32 high terms and then their
// low ones.
//
// The tensor cores truncate, so each step's product of the high terms is summed from zero and then
// added with rounding. The two cross products are too small for that to matter.
#pragma once

#include "sm90/k_major/params.h"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class SplitMainloop {
 public:
  __device__ SplitMainloop(const KMajorParams&, StageDescriptors first, uint32_t,
                           StageReleaser<kTile.loader> releaser)
      : first_(first), releaser_(releaser) {}

  template <class Meanwhile>
  __device__ __forceinline__ void start(Accumulators<kTile>& acc, Pipeline& pipeline,
                                        uint32_t steps, const Tile& tile, Meanwhile) {
    Accumulators<kTile> high{}, cross{};
    acc.for_each([](float& sum) { sum = 0; });
    cross.pin();
    uint32_t running = 0;
    with_constant<1, kTile.b_panels() + 1>(tile.panels(), [&](auto panels) JAXGEMM_INLINE {
      uint32_t step = 0;
#pragma unroll 1
      do {
        pipeline.wait_until_full();
        const auto a = first_.a.plus(pipeline.offset()), b = first_.b.plus(pipeline.offset());
        high.pin();
        ptx::wgmma_fence();
        multiply<panels>(high, a, b, false);
        ptx::wgmma_commit();
        multiply<panels>(cross, a, b.plus(kTermBytes), true);
        multiply<panels>(cross, a.plus(kTermBytes), b, true);
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>();
        high.pin();
        if (step > 0) releaser_.release(running);
#pragma unroll
        for (int i = 0; i < kSums; ++i) acc.sums[0][i] += high.sums[0][i];
        running = pipeline.stage();
        pipeline.advance();
      } while (++step < steps);
      ptx::wgmma_wait<0>();
      cross.pin();
    });
    releaser_.release(running);
#pragma unroll
    for (int i = 0; i < kSums; ++i)
      acc.sums[0][i] = fmaf(cross.sums[0][i], 1 / kLowTermFactor, acc.sums[0][i]);
  }

  __device__ void finish(Accumulators<kTile>&) const {}

 private:
  static constexpr int kSums = Accumulators<kTile>::kPerSlab, kTermBytes = kSwizzleBytes / 2;

  template <int kPanels>
  static __device__ __forceinline__ void multiply(Accumulators<kTile>& to, ptx::WgmmaDescriptor a,
                                                  ptx::WgmmaDescriptor b, bool accumulate) {
#pragma unroll
    for (int k = 0; k < kTermBytes; k += 2 * kInstructionK)
      ptx::wgmma<kPanels * kPanel, DType::kF16, false, false>(
          to.sums[0], a.plus(k).bits(), b.plus(k).bits(), accumulate || k > 0);
  }

  StageDescriptors first_;
  StageReleaser<kTile.loader> releaser_;
};

}  // namespace jaxgemm
