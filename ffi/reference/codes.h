// What a narrow operand's codes stand for, by the formats' definitions. Only the reference kernel
// uses this, so it checks the bit tricks of the others.
#pragma once

#include <cmath>

#include "device/element.h"
#include "problem/problem.h"

namespace jaxgemm {

template <int kExponentBits, int kMantissaBits>
JAXGEMM_HOST_DEVICE float small_float_value(int bits) {
  constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  const int mantissa = bits % (1 << kMantissaBits);
  const int exponent = (bits >> kMantissaBits) % (1 << kExponentBits);
  const float magnitude = ldexpf(exponent > 0 ? mantissa + (1 << kMantissaBits) : mantissa,
                                 (exponent > 0 ? exponent : 1) - kBias - kMantissaBits);
  return bits >> (kExponentBits + kMantissaBits) ? -magnitude : magnitude;
}

JAXGEMM_HOST_DEVICE float code_value(DType type, int bits) {
  const int magnitude = bits & 0x7F;
  switch (type) {
    case DType::kI8:
      return static_cast<int8_t>(bits);
    case DType::kI4:
      return bits < 8 ? bits : bits - 16;
    case DType::kE2M1:
      return small_float_value<2, 1>(bits);
    case DType::kE4M3:
      return magnitude == 0x7F ? NAN : small_float_value<4, 3>(bits);
    case DType::kE5M2:
      if (magnitude > 0x7C) return NAN;
      return small_float_value<5, 2>(bits) * (magnitude == 0x7C ? INFINITY : 1);
    default:
      return bits;
  }
}

// `half` says which of a packed byte's codes is meant.
JAXGEMM_HOST_DEVICE float load_code(const Tensor& codes, int64_t index, int half) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes.address);
  if (!is_4_bit(codes.dtype)) return code_value(codes.dtype, bytes[index]);
  if (!codes.packed) half = index % 2, index /= 2;
  return code_value(codes.dtype, bytes[index] >> 4 * half & 15);
}

JAXGEMM_HOST_DEVICE float load_zero(const Tensor& zero, int64_t index) {
  if (zero.dtype == DType::kI32) return reinterpret_cast<const int32_t*>(zero.address)[index];
  return is_code(zero.dtype) ? load_code(zero, index, 0)
                             : load_element(zero.address, zero.dtype, index);
}

}  // namespace jaxgemm
