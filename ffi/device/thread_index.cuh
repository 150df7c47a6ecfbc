#pragma once

#include <cstdint>

#include "core/tile_config.h"

namespace jaxgemm {

// Tells the compiler that a value is the same across the warp, and is not to be computed again.
__device__ __forceinline__ uint32_t uniform(uint32_t value) { return __shfl_sync(~0u, value, 0); }

__device__ __forceinline__ uint32_t lane_index() { return threadIdx.x % kWarpThreads; }

// Of the four lanes that share rows of a matrix instruction's operands and sums.
inline constexpr uint32_t kQuadLanes = 4;
__device__ __forceinline__ uint32_t lane_group() { return lane_index() / kQuadLanes; }
__device__ __forceinline__ uint32_t lane_in_group() { return lane_index() % kQuadLanes; }

// Where a thread's warp stands in its cluster.
struct Place {
  uint32_t rank, warp;
};

}  // namespace jaxgemm
