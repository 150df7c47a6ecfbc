// Multiplies the pipeline's stages into one consumer group's accumulators, in the order of k.
#pragma once

#include "epilogue/accumulators.cuh"
#include "sm90/params.h"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

// A group's a, and b, in the ring's first stage.
struct StageDescriptors {
  ptx::WgmmaDescriptor a, b;

  __device__ StageDescriptors(const Pipeline& first_stage, int first_slab)
      : a(ptx::wgmma_descriptor(first_stage.a_address() + first_slab * kPanelBytes, kPanelBytes)),
        b(ptx::wgmma_descriptor(first_stage.b_address(), kPanelBytes)) {}

  // For the group of a swapped tile that has that panel of b.
  __device__ StageDescriptors swapped(int panel) const {
    StageDescriptors both = *this;
    both.a = b.plus(panel * kPanelBytes), both.b = a;
    return both;
  }
};

// `Multiplier` issues a stage's instructions, in one of some forms, once `Preparer` has made its
// panels fit for them.
template <TileConfig kTile, class Multiplier, class Preparer>
class WgmmaMainloop {
 public:
  __device__ WgmmaMainloop(const auto& params, StageDescriptors first, uint32_t warp,
                           StageReleaser<kTile.loader> releaser)
      : first_(first), multiplier_(params), preparer_(params.loader, warp), releaser_(releaser) {}

  // Returns with the last step still running. `meanwhile(step)` runs while the tensor cores work.
  // Nothing may touch the accumulators until `finish` returns.
  template <class Meanwhile>
  __device__ __forceinline__ void start(Accumulators<kTile>& acc, Pipeline& pipeline,
                                        uint32_t steps, const Tile& tile, Meanwhile meanwhile) {
    const auto multiply_stage = [&](auto form, bool accumulate) JAXGEMM_INLINE {
      const auto a = first_.a.plus(pipeline.offset()), b = first_.b.plus(pipeline.offset());
      const auto issue = [&](auto... instructions) JAXGEMM_INLINE {
        ptx::wgmma_fence();
        multiplier_.template multiply<decltype(form){}, decltype(instructions){}...>(acc, a, b,
                                                                                     accumulate);
        ptx::wgmma_commit();
      };
      // A branch between the fence and the commit would make ptxas commit more often.
      if constexpr (kTile.convolves && kTile.loader == Loader::kTma) {
        with_constant<1, kTileK / kInstructionK + 1>(multiplier_.next_instructions(accumulate),
                                                     issue);
      } else {
        issue();
      }
    };
    const auto loop = [&](auto multiply) JAXGEMM_INLINE {
      // ptxas serializes wgmma if the loop might not run at all.
      uint32_t step = 0;
#pragma unroll 1
      do {
        pipeline.wait_until_full();
        preparer_.prepare(pipeline, tile);
        multiply(step > 0);
        ptx::wgmma_wait<1>();
        if (step > 0) releaser_.release(running_);
        running_ = pipeline.stage();
        pipeline.advance();
        meanwhile(step);
      } while (++step < steps);
    };
    multiplier_.take(acc);
    // A group that has the tensor cores to itself needs the shortest loop, so it gets one for each
    // form. So does a swapped tile, which has many. The others have long bodies, which are better
    // not repeated.
    if constexpr (kTile.swaps_operands ||
                  (kTile.schedule != Schedule::kCooperative && kTile.loader == Loader::kTma)) {
      multiplier_.with_form(tile, [&](auto form) JAXGEMM_INLINE {
        loop([&](bool accumulate) JAXGEMM_INLINE { multiply_stage(form, accumulate); });
      });
    } else {
      loop([&](bool accumulate) JAXGEMM_INLINE {
        multiplier_.with_form(tile,
                              [&](auto form) JAXGEMM_INLINE { multiply_stage(form, accumulate); });
      });
    }
  }

  __device__ void finish(Accumulators<kTile>& acc) {
    ptx::wgmma_wait<0>();
    multiplier_.give_back(acc);
    releaser_.release(running_);
  }

 private:
  StageDescriptors first_;
  Multiplier multiplier_;
  Preparer preparer_;
  StageReleaser<kTile.loader> releaser_;
  uint32_t running_ = 0;  // the stage whose products are in flight
};

// Issues a stage's instructions for f16 or bf16.
template <int kWidth, DType kType, Major kAMajor, Major kBMajor,
          int kInstructions = kTileK / kInstructionK, TileConfig kTile>
__device__ __forceinline__ void multiply_halves(Accumulators<kTile>& acc, ptx::WgmmaDescriptor a,
                                                ptx::WgmmaDescriptor b, bool accumulate) {
  const auto offset = [](Major major, int k) {
    return k * kInstructionK * (major == Major::kK ? bytes_of(kType) : kSwizzleBytes);
  };
#pragma unroll
  for (int k = 0; k < kInstructions; ++k) {
#pragma unroll
    for (int slab = 0; slab < kTile.slabs(); ++slab) {
      ptx::wgmma<kWidth, kType, kAMajor == Major::kMN, kBMajor == Major::kMN>(
          acc.sums[slab], a.plus(slab * kPanelBytes + offset(kAMajor, k)).bits(),
          b.plus(offset(kBMajor, k)).bits(), accumulate || k > 0);
    }
  }
}

// For f16 and bf16. Its form is the tile's width.
template <TileConfig kTile, DType kType, Major kAMajor, Major kBMajor>
class HalfMultiplier {
 public:
  __device__ explicit HalfMultiplier(const DenseParams&) {}

  __device__ void take(Accumulators<kTile>& acc) const { acc.pin(); }
  __device__ void give_back(Accumulators<kTile>& acc) const { acc.pin(); }

  __device__ __forceinline__ void with_form(const Tile& tile, auto body) const {
    with_constant<1, kTile.widest / kColumnUnit + 1>(tile.columns / kColumnUnit, body);
  }

  template <int kUnits, int kInstructions = kTileK / kInstructionK>
  __device__ __forceinline__ void multiply(Accumulators<kTile>& acc, ptx::WgmmaDescriptor a,
                                           ptx::WgmmaDescriptor b, bool accumulate) const {
    multiply_halves<kUnits * kColumnUnit, kType, kAMajor, kBMajor, kInstructions>(acc, a, b,
                                                                                  accumulate);
  }
};

// What stands between a mainloop's sums and the epilogue. A finisher is made for each tile, before
// its mainloop.

// For sums that are f32 and need nothing.
struct PlainFinisher {
  // `first_row` is the warp's within the tile.
  __device__ PlainFinisher(const DenseParams&, const Tile&, uint32_t /*first_row*/) {}

  // While the last step runs.
  __device__ void prepare(const Tile&) {}
  // Before and after any slices of K are added, which may leave the block a part of its tile.
  __device__ void finish_slice(auto& /*sums*/, const Tile&) const {}
  __device__ void finish_sum(auto& /*sums*/, const Tile&) const {}
  // Whether the accumulators carry int32 in between.
  __device__ bool adds_integers() const { return false; }
};

}  // namespace jaxgemm
