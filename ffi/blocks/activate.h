// The activations, in f32. Each is x times a gain between 0 and 1, which keeps its relative
// accuracy in the negative tail. No product meets a sum outside an fmaf, so every kernel gets the
// same bits.
#pragma once

#include <cfloat>
#include <cmath>

#include "plan/activation.h"
#include "plan/portable.h"
#ifdef __CUDA_ARCH__
#include "ptx/approximate.cuh"
#endif

namespace jaxgemm {
namespace gains {

#ifdef __CUDA_ARCH__
using ptx::exp2;
using ptx::reciprocal;
#else
using std::exp2;
inline float reciprocal(float x) { return 1 / x; }
#endif

inline constexpr float kLog2E = 1.44269504f;

JAXGEMM_HOST_DEVICE float relu(float x) { return x <= 0 ? 0 : x > 0 ? 1 : x; }

JAXGEMM_HOST_DEVICE float silu(float x) { return reciprocal(1 + exp2(-kLog2E * x)); }

// (1 + tanh u) / 2 is the logistic function of 2u.
JAXGEMM_HOST_DEVICE float gelu(float x) {
  constexpr float kLinear = -2 * kLog2E * 0.797884561f, kCubic = kLinear * 0.044715f;
  return reciprocal(1 + exp2(x * fmaf(x * x, kCubic, kLinear)));
}

// The normal distribution's tail past |x| is s 2^P(s) exp(-x^2 / 2), with s = 1 / (1 + 0.3 |x|).
// P is a minimax fit up to |x| = 13.5, where f32 ends, and has a relative error of 3e-7.
JAXGEMM_HOST_DEVICE float gelu_exact(float x) {
  constexpr float kFit[] = {0.765548587f,  -0.839548349f, 0.008175903f, 0.169383869f,
                            0.0959768519f, 0.62939167f,   1.43716216f,  -3.06239462f};
  const float s = reciprocal(fmaf(0.3f, fabsf(x), 1));
  float exponent = -0.203696325f;
  for (float coefficient : kFit) exponent = fmaf(exponent, s, coefficient);
  const float power = exp2(fmaf(-kLog2E / 2 * x, x, exponent));
  return x > 0 ? fmaf(-s, power, 1) : s * power;
}

}  // namespace gains

// Replaces each value by its gain, which is NaN for NaN.
template <int kCount>
JAXGEMM_HOST_DEVICE void find_gains(Activation activation, float (&values)[kCount]) {
  if (activation == Activation::kGelu) {
    for (float& value : values) value = gains::gelu(value);
  } else if (activation == Activation::kSilu) {
    for (float& value : values) value = gains::silu(value);
  } else if (activation == Activation::kRelu) {
    for (float& value : values) value = gains::relu(value);
  } else {
    for (float& value : values) value = gains::gelu_exact(value);
  }
}

// With no gain, even minus infinity gives +0.
JAXGEMM_HOST_DEVICE float apply_gain(float x, float gain) {
  return fmaf(fmaxf(x, -FLT_MAX), gain, 0);
}

template <int kCount>
JAXGEMM_HOST_DEVICE void activate(Activation activation, float (&values)[kCount]) {
  if (activation == Activation::kNone) return;
  float gains[kCount];
  for (int i = 0; i < kCount; ++i) gains[i] = values[i];
  find_gains(activation, gains);
  for (int i = 0; i < kCount; ++i) values[i] = apply_gain(values[i], gains[i]);
}

}  // namespace jaxgemm
