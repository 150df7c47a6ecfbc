// The epilogue's arithmetic, alpha * sum + beta * c. Every kernel rounds it the same way.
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
  JAXGEMM_HOST_DEVICE float scale(float sum) const { return alpha * sum; }
  JAXGEMM_HOST_DEVICE float add(float scaled, float c) const { return fmaf(beta, c, scaled); }
};

}  // namespace jaxgemm
