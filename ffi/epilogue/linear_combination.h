// The epilogue's arithmetic, (alpha * sum + bias) + beta * c. Every kernel rounds it the same way.
#pragma once

#include <bit>
#include <cmath>

#include "problem/matrix_view.h"

namespace jaxgemm {

// alpha or beta: a constant, or a buffer on the device. It is int32 if the result is, and else f32.
struct Coefficient {
  const uint32_t* values;
  uint32_t constant;

  static Coefficient of(const MatrixView& view, Role role) {
    const double constant = role == kAlpha ? view.alpha : view.beta;
    return {reinterpret_cast<const uint32_t*>(view.tensors[role].address),
            view.tensors[kD].dtype == DType::kI32
                ? static_cast<uint32_t>(static_cast<int32_t>(constant))
                : std::bit_cast<uint32_t>(static_cast<float>(constant))};
  }
  static JAXGEMM_HOST_DEVICE float as_float(uint32_t bits) {
    return __builtin_bit_cast(float, bits);
  }

  JAXGEMM_HOST_DEVICE uint32_t bits_at(int64_t offset) const {
    return values ? values[offset] : constant;
  }
  JAXGEMM_HOST_DEVICE float at(int64_t offset) const { return as_float(bits_at(offset)); }
};

struct LinearCombination {
  float alpha, beta;

  // With beta at 0, c stays unread, so that a NaN in it cannot reach the result.
  JAXGEMM_HOST_DEVICE bool reads(const Tensor& c) const { return c.present && beta != 0.0f; }
  JAXGEMM_HOST_DEVICE float scale(float sum) const {
#ifdef __CUDA_ARCH__
    return __fmul_rn(alpha, sum);  // which is never fused with the sum that follows
#else
    return alpha * sum;
#endif
  }
};

// The whole epilogue of an int32 result, which wraps as XLA's does.
struct IntegerCombination {
  uint32_t alpha, beta;

  JAXGEMM_HOST_DEVICE int32_t operator()(uint32_t sum, uint32_t bias, uint32_t c,
                                         Activation activation) const {
    const int32_t value = alpha * sum + bias + beta * c;
    return activation == Activation::kRelu && value < 0 ? 0 : value;
  }
};

JAXGEMM_HOST_DEVICE float add_multiple(float value, float factor, float term) {
  return fmaf(factor, term, value);
}

}  // namespace jaxgemm
