#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "core/dtype.h"

namespace jaxgemm::ptx {

// Rounds to nearest even, with `low` in the word's low half.
template <DType kType>
__device__ __forceinline__ uint32_t round_pair(float low, float high) {
  uint32_t word;
#if __CUDA_ARCH__ >= 800
  if constexpr (kType == DType::kF16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
#else
  if constexpr (kType == DType::kF16) {
    reinterpret_cast<__half2&>(word) = __floats2half2_rn(low, high);
  } else {
    reinterpret_cast<__nv_bfloat162&>(word) = __floats2bfloat162_rn(low, high);
  }
#endif
  return word;
}

}  // namespace jaxgemm::ptx
