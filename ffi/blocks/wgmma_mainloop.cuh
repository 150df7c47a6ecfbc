// Multiplies the pipeline's stages into one consumer group's accumulators, in the order of k.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/panel_shifter.cuh"
#include "blocks/pipeline.cuh"
#include "blocks/unroll.cuh"

namespace jaxgemm {

template <TileConfig kTile, DType kType, Major kAMajor, Major kBMajor>
class WgmmaMainloop {
 public:
  __device__ WgmmaMainloop(const Pipeline& first_stage, int first_slab,
                           PanelShifter<kTile, kAMajor, kBMajor> shifter,
                           StageReleaser<kTile.loader> releaser)
      : a_(ptx::wgmma_descriptor(first_stage.a_address() + first_slab * kPanelBytes, kPanelBytes)),
        b_(ptx::wgmma_descriptor(first_stage.b_address(), kPanelBytes)),
        shifter_(shifter),
        releaser_(releaser) {}

  // Returns with the last step still running. `meanwhile(step)` runs while the tensor cores work.
  // Nothing may touch the accumulators until `finish` returns.
  template <class Meanwhile>
  __device__ void start(Accumulators<kTile>& acc, Pipeline& pipeline, uint32_t steps,
                        const Tile& tile, Meanwhile meanwhile) {
    const auto with_width = [&](auto body) {
      with_constant<1, kTile.widest / kColumnUnit + 1>(tile.columns / kColumnUnit, body);
    };
    const auto loop = [&](auto multiply) {
      // ptxas serializes wgmma if the loop might not run at all.
      uint32_t step = 0;
#pragma unroll 1
      do {
        pipeline.wait_until_full();
        shifter_.prepare(pipeline, tile);
        multiply(step > 0);
        ptx::wgmma_wait<1>();
        if (step > 0) releaser_.release(running_);
        running_ = pipeline.stage();
        pipeline.advance();
        meanwhile(step);
      } while (++step < steps);
    };
    acc.pin();
    // A group that has the tensor cores to itself needs the shortest loop, so it gets one for each
    // width. The others have long bodies, which are better not repeated.
    if constexpr (kTile.schedule != Schedule::kCooperative && kTile.loader == Loader::kTma) {
      with_width([&](auto units) {
        loop([&](bool accumulate) { multiply_stage<units>(acc, pipeline, accumulate); });
      });
    } else {
      loop([&](bool accumulate) {
        with_width([&](auto units) { multiply_stage<units>(acc, pipeline, accumulate); });
      });
    }
  }

  __device__ void finish(Accumulators<kTile>& acc) const {
    ptx::wgmma_wait<0>();
    acc.pin();
    releaser_.release(running_);
  }

 private:
  template <Major kMajor>
  static constexpr int kInstructionBytes =
      kInstructionK * (kMajor == Major::kK ? bytes_of(kType) : kSwizzleBytes);

  template <int kUnits>
  __device__ void multiply_stage(Accumulators<kTile>& acc, const Pipeline& pipeline,
                                 bool accumulate) const {
    const auto a = a_.plus(pipeline.offset()), b = b_.plus(pipeline.offset());
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kTileK / kInstructionK; ++k) {
#pragma unroll
      for (int slab = 0; slab < kTile.slabs(); ++slab) {
        ptx::wgmma<kUnits * kColumnUnit, kType, kAMajor == Major::kMN, kBMajor == Major::kMN>(
            acc.sums[slab], a.plus(slab * kPanelBytes + k * kInstructionBytes<kAMajor>).bits(),
            b.plus(k * kInstructionBytes<kBMajor>).bits(), accumulate || k > 0);
      }
    }
    ptx::wgmma_commit();
  }

  ptx::WgmmaDescriptor a_, b_;
  PanelShifter<kTile, kAMajor, kBMajor> shifter_;
  StageReleaser<kTile.loader> releaser_;
  uint32_t running_ = 0;  // the stage whose products are in flight
};

}  // namespace jaxgemm
