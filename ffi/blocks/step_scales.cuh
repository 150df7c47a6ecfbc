// Block scales that consumer threads read themselves, with no table and no barrier.
//
// Scales usually lie along K, where each row's would cost a step its own pass through L1. So a lane
// loads that of one step in four, and the four lanes of a quad trade them.
#pragma once

#include "blocks/k_major_params.h"
#include "blocks/thread_index.cuh"
#include "ptx/memory.cuh"
#include "ptx/wgmma.cuh"

namespace jaxgemm {

// Each quad has `kCount` of an operand's scales.
template <int kCount>
class QuadScales {
 public:
  // `index(i)` is on the operand's free axis.
  template <class Index>
  __device__ __forceinline__ void aim(const OperandScale& scale, const OuterIndex& outer,
                                      Index index) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      offsets_[i] = scale.outer.offset(outer) + scale.offset(index(i));
      next_[i] = __float_as_uint(1);
    }
  }

  // Takes up those that were on their way, and sends for the first `count` of the next.
  __device__ __forceinline__ void move_on(const OperandScale& scale, uint32_t block, int count) {
    const uintptr_t line = scale.tensor.address + block * scale.k_stride;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      ptx::pin(present_[i] = next_[i]);
      next_[i] = ptx::load_word_if(scale.tensor.present && i < count, line + offsets_[i], next_[i]);
    }
  }

  __device__ float of(int i, uint32_t quad, uint32_t step) const {
    return __uint_as_float(__shfl_sync(~0u, present_[i], quad * kQuadLanes + step % kQuadLanes));
  }

 private:
  uint32_t offsets_[kCount], present_[kCount], next_[kCount];
};

template <int kOfA, int kOfB>
class StepScales {
 public:
  QuadScales<kOfA> a;
  QuadScales<kOfB> b;

  __device__ explicit StepScales(const KMajorParams& params) : params_(params) {}

  // Well before the tile's first step.
  template <class AIndex, class BIndex>
  __device__ __forceinline__ void expect(const Tile& tile, AIndex a_index, BIndex b_index,
                                         int of_a = kOfA, int of_b = kOfB) {
    const OuterIndex outer = params_.loader.outer.likely_first(tile.batch);
    a.aim(params_.scales.a, outer, a_index);
    b.aim(params_.scales.b, outer, b_index);
    send_for(tile, 0, of_a, of_b);
  }

  // Before the first step's are read, and after each step's. Steps count from the tile's first.
  __device__ __forceinline__ void enter(const Tile& tile, uint32_t step, int of_a, int of_b) {
    if (step % kQuadLanes == 0) send_for(tile, step + kQuadLanes, of_a, of_b);
  }

 private:
  __device__ __forceinline__ void send_for(const Tile& tile, uint32_t first, int of_a, int of_b) {
    const uint32_t own = min_of(first + lane_in_group(), tile.steps - 1);
    const uint32_t block = params_.scales.block_steps(tile.first_step + own).quotient;
    a.move_on(params_.scales.a, block, of_a);
    b.move_on(params_.scales.b, block, of_b);
  }

  const KMajorParams& params_;
};

}  // namespace jaxgemm
