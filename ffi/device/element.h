// Reading and writing one element whose type is known at run time, on the host or the device.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "core/dtype.h"

namespace jaxgemm {

// Of the types that a result may have.
JAXGEMM_HOST_DEVICE float load_element(uintptr_t base, DType dtype, int64_t index) {
  if (dtype == DType::kF32) return reinterpret_cast<const float*>(base)[index];
  if (dtype == DType::kF16) return __half2float(reinterpret_cast<const __half*>(base)[index]);
  return __bfloat162float(reinterpret_cast<const __nv_bfloat16*>(base)[index]);
}

// Of a whole f32, or of a 16-bit type in the low half.
JAXGEMM_HOST_DEVICE float value_of_bits(uint32_t bits, DType type) {
  return type == DType::kF16 ? __half2float(__ushort_as_half(bits))
                             : __builtin_bit_cast(float, type == DType::kBF16 ? bits << 16 : bits);
}

JAXGEMM_HOST_DEVICE void store_element(uintptr_t base, DType dtype, int64_t index, float value) {
  if (dtype == DType::kF32) {
    reinterpret_cast<float*>(base)[index] = value;
  } else if (dtype == DType::kF16) {
    reinterpret_cast<__half*>(base)[index] = __float2half_rn(value);
  } else {
    reinterpret_cast<__nv_bfloat16*>(base)[index] = __float2bfloat16_rn(value);
  }
}

JAXGEMM_HOST_DEVICE float rounded(DType dtype, float value) {
  if (dtype == DType::kF32) return value;
  return dtype == DType::kF16 ? __half2float(__float2half_rn(value))
                              : __bfloat162float(__float2bfloat16_rn(value));
}

// e8m0 is bf16's exponent alone, except that its least value is not zero and its largest is NaN.
JAXGEMM_HOST_DEVICE float e8m0_value(uint32_t bits) {
  const uint32_t mantissa = bits == 0 || bits == 0xFF ? 0x40 : 0;
  return __bfloat162float(__nv_bfloat16_raw{static_cast<uint16_t>(bits << 7 | mantissa)});
}

JAXGEMM_HOST_DEVICE float load_scale(uintptr_t base, DType dtype, int64_t index) {
  return dtype == DType::kE8M0 ? e8m0_value(reinterpret_cast<const uint8_t*>(base)[index])
                               : load_element(base, dtype, index);
}

}  // namespace jaxgemm
