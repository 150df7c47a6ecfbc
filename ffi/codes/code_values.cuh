// The exact values of two codes that lie 16 bits apart in a word. Other bits are ignored.
#pragma once

#include "codes/mixed_config.h"
#include "ptx/pair.cuh"

namespace jaxgemm {

template <DType kType>
inline constexpr int kLargestPower = kType == DType::kF16 ? 15 : 127;

// Flipping a signed code's sign bit makes it unsigned, and greater by that bit's worth.
__device__ __forceinline__ uint32_t sign_bit(DType code) {
  return code == DType::kI8 ? 0x80 : code == DType::kI4 ? 0x8 : 0;
}

// An unsigned code becomes a float by a mask and one fused multiply-add, which also takes its zero.
//
// In f16 it is the low bits of 1024. bf16 has too few bits for that, but a float is linear in its
// bits up to twice the least normal number. Times the largest power of two, those bits are a 64th
// of the code. Sums of bare codes carry that factor to the epilogue. Scaled weights must not, since
// tiny ones would be subnormal.
template <DType kType>
struct IntegerCodes {
  using Pair = ptx::Pair<kType>;

  static constexpr bool kIsF16 = kType == DType::kF16;
  static constexpr uint32_t kMagic = kIsF16 ? 0x6400 : 0;
  static constexpr int kUnitExponent = kIsF16 ? 0 : kLargestPower<kType>;
  static constexpr float kDivisor = kIsF16 ? 1 : 64;
  static constexpr uint32_t kDivisors = Pair::power_of_two(kIsF16 ? 0 : 6);  // as a pair

  static __device__ float divisor(DType code) { return is_integer_code(code) ? kDivisor : 1; }
  // Of the bits, after the mask.
  static __device__ uint32_t flip(DType code, int first_bit = 0) {
    return Pair::twice(sign_bit(code) << first_bit | kMagic);
  }
  static __device__ float bias(DType code, float zero) {
    return -(zero + sign_bit(code) + (kIsF16 ? 1024 : 0)) / kDivisor;
  }
};

// Of e2m1 codes at bit `first` of each half. Their fields go to the low end of the exponent and the
// high end of the mantissa, so subnormals come out right, and then only the exponent's bias is off.
template <DType kType>
__device__ __forceinline__ uint32_t e2m1_values(uint32_t codes, int first = 0) {
  using Pair = ptx::Pair<kType>;
  constexpr int kMagnitudeBit = kType == DType::kF16 ? 9 : 6;
  const uint32_t magnitude =
      first <= kMagnitudeBit ? codes << (kMagnitudeBit - first) : codes >> (first - kMagnitudeBit);
  const uint32_t bits = ptx::mask_and_flip(magnitude, Pair::twice(7 << kMagnitudeBit),
                                           codes << (12 - first) & Pair::twice(0x8000));
  return Pair::mul(bits, Pair::power_of_two(kLargestPower<kType> - 1));
}

// In bf16, of codes with nothing above them. The least is subnormal, and the largest NaN.
template <class Pair = ptx::Pair<DType::kBF16>>
__device__ __forceinline__ uint32_t e8m0_values(uint32_t codes) {
  const uint32_t powers = __vmaxu2(codes << 7, Pair::twice(0x40));
  return Pair::fma(powers, 0, powers);
}

// These two give f16, which holds every fp8 value, infinity and NaN.
__device__ __forceinline__ uint32_t e4m3_values(uint32_t codes) {
#if __CUDA_ARCH__ >= 890
  return ptx::e4m3_pair_to_f16(__byte_perm(codes, 0, 0x20));
#else
  // As e2m1_values. A magnitude of all ones is NaN, and its carry fills f16's exponent.
  using Pair = ptx::Pair<DType::kF16>;
  const uint32_t magnitudes = codes & Pair::twice(0x7F);
  const uint32_t nans = (magnitudes + Pair::twice(1)) & Pair::twice(0x80);
  return Pair::mul((magnitudes | nans) << 7 | (codes & Pair::twice(0x80)) << 8,
                   Pair::power_of_two(8));
#endif
}

__device__ __forceinline__ uint32_t e5m2_values(uint32_t codes) {
  return __byte_perm(codes, 0, 0x2404);
}

// An entry of a stage's table of scales, which serves two neighbours, and what it does to a pair.

// For ScaleMath::kPairs and kTwoTerms. Each word has a half for each neighbour.
template <DType kType>
struct alignas(kEntryBytes) PairEntry {
  using Pair = ptx::Pair<kType>;

  uint32_t scale;
  uint32_t bias;  // takes the zero away
  uint32_t rest;  // the scale's second term; for PackedWidener in f16, a second bias
  uint32_t unused;

  static __device__ PairEntry make(float2 scale, float2 bias, ScaleMath math) {
    PairEntry entry{ptx::round_pair<kType>(scale.x, scale.y),
                    ptx::round_pair<kType>(bias.x, bias.y)};
    if (kType == DType::kBF16 && math == ScaleMath::kTwoTerms) {
      const float2 first = Pair::to_floats(entry.scale);
      entry.rest = ptx::round_pair<kType>(isfinite(first.x) ? scale.x - first.x : 0,
                                          isfinite(first.y) ? scale.y - first.y : 0);
    }
    return entry;
  }

  // That of one neighbour, for both halves of a pair.
  __device__ PairEntry spread(int half) const {
    return {Pair::spread(scale, half), Pair::spread(bias, half), Pair::spread(rest, half)};
  }

  __device__ uint32_t scaled(uint32_t pair, bool has_two_terms) const {
    return has_two_terms ? Pair::fma(pair, scale, Pair::mul(pair, rest)) : Pair::mul(pair, scale);
  }
};

// For ScaleMath::kFloats.
struct alignas(kEntryBytes) FloatEntry {
  float2 scale, bias;

  __device__ FloatEntry spread(int half) const {
    return half ? FloatEntry{{scale.y, scale.y}, {bias.y, bias.y}}
                : FloatEntry{{scale.x, scale.x}, {bias.x, bias.x}};
  }
};

}  // namespace jaxgemm
