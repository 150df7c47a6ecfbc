// Two 16-bit floats in a register. No operation flushes subnormals, or fuses with another.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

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

template <DType kType>
struct Pair {
  static constexpr bool kIsF16 = kType == DType::kF16;
  using Native = std::conditional_t<kIsF16, __half2, __nv_bfloat162>;

  static __device__ uint32_t add(uint32_t x, uint32_t y) { return bits(__hadd2_rn(of(x), of(y))); }
  static __device__ uint32_t mul(uint32_t x, uint32_t y) { return bits(__hmul2_rn(of(x), of(y))); }
  static __device__ uint32_t fma(uint32_t x, uint32_t y, uint32_t z) {
    return bits(__hfma2(of(x), of(y), of(z)));
  }

  // One half in both. The instruction that takes it does this for free.
  static __device__ uint32_t spread(uint32_t x, int half) {
    if constexpr (kIsF16) {
      return bits(half ? __high2half2(of(x)) : __low2half2(of(x)));
    } else {
      return bits(half ? __high2bfloat162(of(x)) : __low2bfloat162(of(x)));
    }
  }

  static __device__ float2 to_floats(uint32_t x) {
    if constexpr (kIsF16) {
      return __half22float2(of(x));
    } else {
      return {__uint_as_float(x << 16), __uint_as_float(x & 0xFFFF0000)};
    }
  }

  static constexpr __device__ uint32_t twice(uint32_t half) { return half * 0x10001; }
  static constexpr __device__ uint32_t power_of_two(int exponent) {
    return twice(kIsF16 ? (15 + exponent) << 10 : (127 + exponent) << 7);
  }

 private:
  static __device__ Native of(uint32_t x) { return reinterpret_cast<const Native&>(x); }
  static __device__ uint32_t bits(Native x) { return reinterpret_cast<const uint32_t&>(x); }
};

// (x & mask) ^ flip in one instruction, which the compiler does not always find.
__device__ __forceinline__ uint32_t mask_and_flip(uint32_t x, uint32_t mask, uint32_t flip) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(x), "r"(mask), "r"(flip));
  return result;
}

// The two e4m3 codes in the low 16 bits, as a pair of f16.
__device__ __forceinline__ uint32_t e4m3_pair_to_f16(uint32_t codes) {
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(codes)));
  return pair;
}

}  // namespace jaxgemm::ptx
