// Loads, stores and copies that threads make themselves.
#pragma once

#include <cstdint>

namespace jaxgemm::ptx {

// Four 8 x 8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ __forceinline__ void store_matrices(uint32_t row, const uint32_t* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

__device__ __forceinline__ void store_matrices_transposed(uint32_t row, const uint32_t* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

__device__ __forceinline__ void load_matrices(uint32_t row, uint32_t* words) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(uint32_t row, uint32_t* words) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void store_shared(uint32_t address, float x, float y) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(x), "f"(y) : "memory");
}

__device__ __forceinline__ void store_shared(uint32_t address, uint32_t word) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}

__device__ __forceinline__ void store_shared(uint32_t address, uint4 v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x), "r"(v.y),
               "r"(v.z), "r"(v.w)
               : "memory");
}

template <class T>
__device__ __forceinline__ T* shared_pointer(uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

template <class T>
__device__ __forceinline__ T load_shared(uint32_t address) {
  return *shared_pointer<const T>(address);
}

__device__ __forceinline__ void store_shared_4(uint32_t address, const float* v) {
  asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(address), "f"(v[0]), "f"(v[1]),
               "f"(v[2]), "f"(v[3])
               : "memory");
}

// Into another block of the cluster, whose barrier counts the bytes.
__device__ __forceinline__ void store_async_4(uint32_t address, const float* v, uint32_t barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address),
      "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]), "r"(barrier)
      : "memory");
}

// Predicated, where an `if` might become a branch.
__device__ __forceinline__ void store_global_if(bool live, uintptr_t address, uint32_t word) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2;}" ::"r"(int{live}),
               "l"(address), "r"(word)
               : "memory");
}

__device__ __forceinline__ void store_global_if(bool live, uintptr_t address, uint16_t half) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2;}" ::"r"(int{live}),
               "l"(address), "h"(half)
               : "memory");
}

__device__ __forceinline__ void store_global_if(bool live, uintptr_t address, float2 pair) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3};}" ::"r"(int{live}),
      "l"(address), "f"(pair.x), "f"(pair.y)
      : "memory");
}

__device__ __forceinline__ void store_global_if(bool live, uintptr_t address, uint4 v) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5};}" ::"r"(
          int{live}),
      "l"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
      : "memory");
}

// 32 bits or 16, with no branch. Only under opposite predicates does a load not wait for an earlier
// one into the same register.
__device__ __forceinline__ uint32_t load_word_or_half(bool is_word, uintptr_t address) {
  uint32_t bits = 0;  // or ptxas may keep its register alive from the kernel's start
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.b32 %0, [%2]; @!p ld.global.u16 %0, [%2];}"
      : "+r"(bits)
      : "r"(int{is_word}), "l"(address));
  return bits;
}

// Unless they are live, these two give zeros or `v`.
__device__ __forceinline__ uint32_t load_word_if(bool live, uintptr_t address, uint32_t v = 0) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.b32 %0, [%2];}"
               : "+r"(v)
               : "r"(int{live}), "l"(address));
  return v;
}

__device__ __forceinline__ uint4 load_16_if(bool live, uintptr_t address) {
  uint4 v{};
  asm volatile("{.reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%5];}"
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
               : "r"(int{live}), "l"(address));
  return v;
}

// Spares accesses through it the check of which memory the address lies in.
template <class T>
__device__ __forceinline__ T* global_pointer(uintptr_t address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

__device__ __forceinline__ void copy_async_whole(uint32_t to, uintptr_t from,
                                                 uint64_t cache_policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "l"(cache_policy)
               : "memory");
}

// Copies 16 bytes, of which those past `valid_bytes` are zeros and are not read.
__device__ __forceinline__ void copy_async_16(uint32_t to, uintptr_t from, uint32_t valid_bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid_bytes)
               : "memory");
}

// Copies 16 bytes if `live`: those at `from` if it is `inside`, and otherwise zeros.
__device__ __forceinline__ void copy_async_16_if(bool live, uint32_t to, uintptr_t from,
                                                 bool inside) {
  asm volatile(
      "{.reg .pred p, q; setp.ne.b32 p, %0, 0; setp.eq.b32 q, %3, 0;"
      " @p cp.async.cg.shared.global.L2::128B [%1], [%2], 16, q;}" ::"r"(int{live}),
      "r"(to), "l"(from), "r"(int{inside})
      : "memory");
}

// As copy_async_16, for 4 or 8 bytes.
template <int kBytes>
__device__ __forceinline__ void copy_async_piece(uint32_t to, uintptr_t from,
                                                 uint32_t valid_bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
               "r"(valid_bytes)
               : "memory");
}

__device__ __forceinline__ void copy_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kStillRunning>
__device__ __forceinline__ void copy_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillRunning) : "memory");
}

// Commits this thread's copies, and waits for them all. They must not outlive it.
__device__ __forceinline__ void copy_async_finish() {
  copy_async_commit();
  copy_async_wait<0>();
}

__device__ __forceinline__ void prefetch_to_l1(uintptr_t address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void prefetch_to_l2(uintptr_t address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace jaxgemm::ptx
