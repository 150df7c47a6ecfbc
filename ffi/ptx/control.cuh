// Who a thread is, its warp, its registers, and the order of kernels in a stream.
#pragma once

#include <cstdint>

namespace jaxgemm::ptx {

__device__ __forceinline__ uint32_t cluster_rank() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Volatile, so that each role reads it for itself. A shared copy is spilled.
__device__ __forceinline__ uint32_t cluster_index() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

// These are read afresh, so that nothing found from them is kept in registers from before this
// point.
__device__ __forceinline__ uint32_t fresh_thread_index() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

template <class Part>
__device__ __forceinline__ const Part& fresh(const Part& parameters) {
  uint32_t zero;
  asm volatile("mov.u32 %0, 0;" : "=r"(zero));
  return (&parameters)[zero];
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

// True in one lane of a converged warp, the same lane each time.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// From sm_80 on. The toolkit does not even declare its own for older GPUs.
__device__ __forceinline__ uint32_t least_in_warp(uint32_t value) {
  asm volatile("redux.sync.min.u32 %0, %0, 0xFFFFFFFF;" : "+r"(value));
  return value;
}

template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Returns once the kernel before this one has finished and its writes are visible. Only Hopper's
// kernels start before that. It does not order ld.global.nc, so no kernel here reads with that.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Never in a call's last kernel: the next one is then XLA's, which does read with ld.global.nc.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace jaxgemm::ptx
