// The epilogue's arithmetic, (alpha * sum + bias) + beta * c. Every kernel rounds it the same way.
#pragma once

#include <cmath>

#include "plan/problem.h"

namespace jaxgemm {

// alpha or beta: a constant, or an f32 buffer on the device.
struct Coefficient {
  const float* values;
  float constant;

  static Coefficient from(const Tensor& tensor, float constant) {
    return {reinterpret_cast<const float*>(tensor.address), constant};
  }
  JAXGEMM_HOST_DEVICE float at(int64_t offset) const { return values ? values[offset] : constant; }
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

JAXGEMM_HOST_DEVICE float add_multiple(float value, float factor, float term) {
  return fmaf(factor, term, value);
}

}  // namespace jaxgemm
