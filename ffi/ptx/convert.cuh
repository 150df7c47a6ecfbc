#pragma once

#include <cstdint>

#include "plan/dtype.h"

namespace jaxgemm::ptx {

// Rounds to nearest even, with `low` in the word's low half.
template <DType kType>
__device__ __forceinline__ uint32_t round_pair(float low, float high) {
  uint32_t word;
  if constexpr (kType == DType::kF16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

}  // namespace jaxgemm::ptx
