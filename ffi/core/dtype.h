// How elements are stored, and how exactly they are multiplied.
#pragma once

#include "core/portable.h"

namespace jaxgemm {

// The types of a result lead, then those of narrow codes.
enum class DType : uint8_t {
  kF16,
  kBF16,
  kF32,
  kI8,
  kU8,
  kE4M3,
  kE5M2,
  kI4,
  kU4,
  kE2M1,
  kE8M0,
  kI32
};

inline constexpr int kResultTypes = 3, kDTypeCount = 12;

JAXGEMM_HOST_DEVICE constexpr bool is_16_bit(DType dtype) { return dtype <= DType::kBF16; }
JAXGEMM_HOST_DEVICE constexpr bool is_result_type(DType dtype) { return dtype <= DType::kF32; }
JAXGEMM_HOST_DEVICE constexpr bool is_code(DType dtype) {
  return dtype >= DType::kI8 && dtype <= DType::kE2M1;
}
JAXGEMM_HOST_DEVICE constexpr bool is_4_bit(DType dtype) {
  return dtype >= DType::kI4 && dtype <= DType::kE2M1;
}
JAXGEMM_HOST_DEVICE constexpr bool is_8_bit_integer(DType dtype) {
  return dtype == DType::kI8 || dtype == DType::kU8;
}
JAXGEMM_HOST_DEVICE constexpr bool is_fp8(DType dtype) {
  return dtype == DType::kE4M3 || dtype == DType::kE5M2;
}
JAXGEMM_HOST_DEVICE constexpr bool is_integer_code(DType dtype) {
  using enum DType;
  return dtype == kI8 || dtype == kU8 || dtype == kI4 || dtype == kU4;
}

JAXGEMM_HOST_DEVICE constexpr int bits_of(DType dtype) {
  if (dtype == DType::kF32 || dtype == DType::kI32) return 32;
  return is_16_bit(dtype) ? 16 : is_4_bit(dtype) ? 4 : 8;
}
// Rounded up.
JAXGEMM_HOST_DEVICE constexpr int bytes_of(DType dtype) { return ceil_div(bits_of(dtype), 8); }

// As in kernel names.
constexpr std::string_view short_name(DType dtype) {
  constexpr std::string_view kNames[kDTypeCount] = {"f16",   "bf16", "f32",  "int8",
                                                    "uint8", "e4m3", "e5m2", "int4",
                                                    "uint4", "e2m1", "e8m0", "int32"};
  return kNames[static_cast<int>(dtype)];
}

inline constexpr std::string_view kJaxNames[kDTypeCount] = {
    "float16",     "bfloat16", "float32", "int8",          "uint8",          "float8_e4m3fn",
    "float8_e5m2", "int4",     "uint4",   "float4_e2m1fn", "float8_e8m0fnu", "int32"};

constexpr std::string_view jax_name(DType dtype) { return kJaxNames[static_cast<int>(dtype)]; }

// The inverse of jax_name. Throws std::invalid_argument.
inline DType parse_dtype(std::string_view name) {
  if (const auto found = find_enumerator<DType>(kJaxNames, name)) return *found;
  refuse("no kernel takes the type '", name, "'");
}

// 4-bit codes in bytes. Along the packed axis, byte j of each run holds codes j and j + 8.

inline constexpr int kRunCodes = 16, kRunBytes = kRunCodes / 2;

JAXGEMM_HOST_DEVICE constexpr int64_t packed_length(int64_t codes) {
  return ceil_div<int64_t>(codes, kRunCodes) * kRunBytes;
}

JAXGEMM_HOST_DEVICE constexpr int64_t packed_byte(int64_t code) {
  return code / kRunCodes * kRunBytes + code % kRunBytes;
}

JAXGEMM_HOST_DEVICE constexpr int packed_half(int64_t code) { return code / kRunBytes % 2; }

enum class Precision : uint8_t {
  kFull,
  kTf32,  // f32 operands may be rounded to tf32
  kF16,   // f16 operands are to be summed in f16
  kFast,  // sums of fp8 may stay in the tensor cores' short accumulator
};

inline constexpr std::string_view kPrecisionNames[] = {"full", "tf32", "f16", "fast"};

constexpr std::string_view name_of(Precision precision) {
  return kPrecisionNames[static_cast<int>(precision)];
}

inline Precision parse_precision(std::string_view name) {
  if (const auto found = find_enumerator<Precision>(kPrecisionNames, name)) return *found;
  refuse("the precision is '", name, "', but must be 'full', 'tf32', 'f16' or 'fast'");
}

}  // namespace jaxgemm
