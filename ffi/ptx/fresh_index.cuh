#pragma once

#include <cstdint>

namespace jaxgemm::ptx {

// These are read afresh, so that nothing found from them is kept in registers from before this
// point.
__device__ __forceinline__ uint32_t fresh_thread_index() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

__device__ __forceinline__ uint32_t fresh_block_index() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(index));
  return index;
}

__device__ __forceinline__ uint32_t fresh(uint32_t parameter) {
  asm volatile("" : "+r"(parameter));
  return parameter;
}

}  // namespace jaxgemm::ptx
