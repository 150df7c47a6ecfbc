// The exact values of two codes that lie 16 bits apart in a word. Other bits are ignored.
#pragma once

#include "ptx/pair.cuh"

namespace jaxgemm {

// A float is linear in its bits up to twice the least normal number. So the bits of an unsigned
// code, times the largest power of two, are the code over 2^kSubnormalShift.
template <DType kType>
inline constexpr uint32_t kLargestPower = kType == DType::kF16 ? 15 : 127;
template <DType kType>
inline constexpr int kSubnormalShift = kType == DType::kF16 ? 9 : 6;

// Flipping a signed code's sign bit makes it unsigned, and greater by that bit's worth.
__device__ __forceinline__ uint32_t sign_bit(DType code) {
  return code == DType::kI8 ? 0x80 : code == DType::kI4 ? 0x8 : 0;
}

template <DType kType>
class IntegerValues {
 public:
  __device__ explicit IntegerValues(DType code)
      : mask_(Pair::twice(is_4_bit(code) ? 0xF : 0xFF)),
        flip_(Pair::twice(sign_bit(code))),
        offset_(ptx::round_pair<kType>(-1.0f * sign_bit(code), -1.0f * sign_bit(code))) {}

  __device__ uint32_t shrunk(uint32_t codes) const {
    return Pair::mul(ptx::mask_and_flip(codes, mask_, flip_),
                     Pair::power_of_two(kLargestPower<kType>));
  }

  __device__ uint32_t restored(uint32_t shrunk) const {
    return Pair::fma(shrunk, Pair::power_of_two(kSubnormalShift<kType>), offset_);
  }

 private:
  using Pair = ptx::Pair<kType>;

  uint32_t mask_, flip_, offset_;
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
__device__ __forceinline__ uint32_t e8m0_values(uint32_t codes) {
  using Pair = ptx::Pair<DType::kBF16>;
  const uint32_t powers = __vmaxu2(codes << 7, Pair::twice(0x40));
  return Pair::fma(powers, 0, powers);
}

// These two give f16, which holds every fp8 value, infinity and NaN.
__device__ __forceinline__ uint32_t e4m3_values(uint32_t codes) {
  return ptx::e4m3_pair_to_f16(__byte_perm(codes, 0, 0x20));
}

__device__ __forceinline__ uint32_t e5m2_values(uint32_t codes) {
  return __byte_perm(codes, 0, 0x2404);
}

}  // namespace jaxgemm
