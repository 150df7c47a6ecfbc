// Block scales that consumer threads read themselves, with no table and no barrier.
//
// Scales usually lie along K, where each row's would cost a step its own pass through L1. So a lane
// loads that of one block in four, and the four lanes of a quad trade them.
#pragma once

#include "device/thread_index.cuh"
#include "ptx/memory.cuh"
#include "ptx/wgmma.cuh"
#include "sm90/k_major/params.h"

namespace jaxgemm {

// Each quad has `kCount` of an operand's scales.
template <int kCount>
class QuadScales {
 public:
  // `index(i)` is on the operand's free axis.
  __device__ __forceinline__ void aim(const OperandScale& scale, const OuterIndex& outer,
                                      auto index) {
    const uint32_t own = scale.outer.offset(outer) + lane_in_group() * scale.k_stride;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      offsets_[i] = own + scale.offset(index(i));
      next_[i] = __float_as_uint(1);
    }
  }

  // Takes up those that were on their way, and sends for the four blocks from `first` on.
  __device__ __forceinline__ void move_on(const OperandScale& scale, uint32_t first,
                                          bool is_needed) {
    const uintptr_t line = scale.tensor.address + first * scale.k_stride;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      ptx::pin(present_[i] = next_[i]);
      next_[i] = ptx::load_word_if(scale.tensor.present && is_needed, line + offsets_[i], next_[i]);
    }
  }

  __device__ float of(int i, uint32_t quad, uint32_t lane) const {
    return __uint_as_float(__shfl_sync(~0u, present_[i], quad * kQuadLanes + lane));
  }

 private:
  // Left undefined where there are no scales, they would be kept through every other loop.
  uint32_t offsets_[kCount] = {}, present_[kCount] = {}, next_[kCount] = {};
};

template <int kOfA, int kOfB>
class StepScales {
 public:
  QuadScales<kOfA> a;
  QuadScales<kOfB> b;

  __device__ explicit StepScales(const KMajorParams& params) : params_(params) {}

  // Before the tile's first step, and the earlier the better.
  __device__ __forceinline__ void expect(const Tile& tile, auto a_index, auto b_index) {
    const OuterIndex outer = params_.loader.outer.likely_first(tile.batch);
    a.aim(params_.scales.a, outer, a_index);
    b.aim(params_.scales.b, outer, b_index);
    send_for(tile, block_of(tile, 0), true);
  }

  // Before each step's are read. Steps count from the tile's first. Returns the lane of a quad that
  // has them.
  __device__ __forceinline__ uint32_t enter(const Tile& tile, uint32_t step, bool reads_b = true) {
    const uint32_t block = block_of(tile, step);
    if (block == next_block_) send_for(tile, block + kQuadLanes, reads_b);
    return block + kQuadLanes - next_block_;
  }

 private:
  __device__ uint32_t block_of(const Tile& tile, uint32_t step) const {
    return params_.scales.block_steps(tile.first_step + step).quotient;
  }

  __device__ __forceinline__ void send_for(const Tile& tile, uint32_t first, bool reads_b) {
    const bool is_needed = first + lane_in_group() <= block_of(tile, tile.steps - 1);
    a.move_on(params_.scales.a, first, is_needed);
    if (reads_b) b.move_on(params_.scales.b, first, is_needed);
    next_block_ = first;
  }

  const KMajorParams& params_;
  uint32_t next_block_ = 0;  // the first of those on their way
};

}  // namespace jaxgemm
