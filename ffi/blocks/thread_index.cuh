#pragma once

#include <cstdint>

#include "plan/tile_config.h"

namespace jaxgemm {

// Tells the compiler that a value is the same across the warp, and is not to be computed again.
__device__ __forceinline__ uint32_t uniform(uint32_t value) { return __shfl_sync(~0u, value, 0); }

__device__ __forceinline__ uint32_t lane_index() { return threadIdx.x % kWarpThreads; }

// Where a thread's warp stands in its cluster.
struct Place {
  uint32_t rank, warp;
};

}  // namespace jaxgemm
