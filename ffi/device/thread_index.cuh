// What a thread does first: it finds where it stands, and sends for its parameters.
#pragma once

#include "core/tile_config.h"

namespace jaxgemm {

// A kernel's parameters start outside the constant cache, and each line that is first needed late
// stalls the warp. This reads them all while there is time, such as during the previous kernel.
template <class Params>
__device__ __forceinline__ void touch_params(const Params& params) {
  constexpr int kLineWords = 16, kWords = sizeof(Params) / 4;
  const auto* words = reinterpret_cast<const uint32_t*>(&params);
  uint32_t mixed = words[kWords - 1];
#pragma unroll
  for (int i = 0; i < kWords; i += kLineWords) mixed ^= words[i];
  // A harmless use, without which the reads would be dropped.
  if (mixed == 0x5EED) __nanosleep(0);
}

// Tells the compiler that a value is the same across the warp, and is not to be computed again.
__device__ __forceinline__ uint32_t uniform(uint32_t value) { return __shfl_sync(~0u, value, 0); }

__device__ __forceinline__ uint32_t lane_index() { return threadIdx.x % kWarpThreads; }

// Of the four lanes that share rows of a matrix instruction's operands and sums.
inline constexpr uint32_t kQuadLanes = 4;
__device__ __forceinline__ uint32_t lane_group() { return lane_index() / kQuadLanes; }
__device__ __forceinline__ uint32_t lane_in_group() { return lane_index() % kQuadLanes; }

}  // namespace jaxgemm
