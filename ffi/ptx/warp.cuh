#pragma once

#include <cstdint>

namespace jaxgemm::ptx {

// From sm_80 on. The toolkit does not even declare its own for older GPUs.
__device__ __forceinline__ uint32_t least_in_warp(uint32_t value) {
  asm volatile("redux.sync.min.u32 %0, %0, 0xFFFFFFFF;" : "+r"(value));
  return value;
}

}  // namespace jaxgemm::ptx
