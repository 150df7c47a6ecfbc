// The activations, in f32. Each keeps its relative accuracy in the negative tail, has its limit at
// either infinity, and keeps a NaN. No product meets a sum outside an fmaf, so the compiler has no
// choice to make, and every kernel gets the same bits.
#pragma once

#include <cfloat>
#include <cmath>

#include "epilogue/fragment.h"
#ifdef __CUDA_ARCH__
#include "ptx/float_math.cuh"
#endif

namespace jaxgemm {
namespace activations {

#ifdef __CUDA_ARCH__
using ptx::exp2;
using ptx::max_or_nan;
using ptx::reciprocal;
#else
using std::exp2;
inline float max_or_nan(float x, float least) { return x <= least ? least : x; }
inline float reciprocal(float x) { return 1 / x; }
#endif

inline constexpr float kLog2E = 1.44269504f;

struct Relu {
  JAXGEMM_HOST_DEVICE float operator()(float x) const { return max_or_nan(x, 0); }
};

// x / (1 + 2^(linear x + cubic x^3)), so that SiLU and the tanh form of GELU share their code.
struct Logistic {
  float linear, cubic;

  JAXGEMM_HOST_DEVICE float operator()(float x) const {
    return max_or_nan(x, -FLT_MAX) * reciprocal(1 + exp2(x * fmaf(x * x, cubic, linear)));
  }
};

// The normal distribution's tail past t is s 2^P(s) exp(-t^2 / 2), with s = 1 / (1 + 0.3 t).
// P is a minimax fit up to t = 13.5, where f32 ends, and has a relative error of 3e-7.
struct ExactGelu {
  JAXGEMM_HOST_DEVICE float operator()(float x) const {
    constexpr float kFit[] = {0.765548587f,  -0.839548349f, 0.008175903f, 0.169383869f,
                              0.0959768519f, 0.62939167f,   1.43716216f,  -3.06239462f};
    const float t = fminf(fabsf(x), 16), s = reciprocal(fmaf(0.3f, t, 1));
    float exponent = -0.203696325f;
    for (float coefficient : kFit) exponent = fmaf(exponent, s, coefficient);
    return fmaf(-t * s, exp2(fmaf(-kLog2E / 2 * t, t, exponent)), max_or_nan(x, 0));
  }
};

struct Sigmoid {
  JAXGEMM_HOST_DEVICE float operator()(float x) const { return reciprocal(1 + exp2(-kLog2E * x)); }
};

// x P(x^2) / Q(x^2), a minimax fit up to 8.7 with a relative error of 3e-7. It then passes 1.
struct Tanh {
  JAXGEMM_HOST_DEVICE float operator()(float x) const {
    constexpr float kP[] = {2.10436338e-5f, 0.00352193112f, 0.134032086f, 1};
    constexpr float kQ[] = {0.00033287445f, 0.0259771962f, 0.467365324f, 1};
    const float square = fminf(x * x, 8.7f * 8.7f);
    float p = 1.39618974e-8f, q = 8.0238209e-7f;
    for (int i = 0; i < 4; ++i) p = fmaf(p, square, kP[i]), q = fmaf(q, square, kQ[i]);
    return max_or_nan(-max_or_nan(-x * p * reciprocal(q), -1), -1);
  }
};

// Calls `body(function)`.
template <class Body>
JAXGEMM_HOST_DEVICE void with_function(Activation activation, Body body) {
  if (activation == Activation::kRelu) return body(Relu{});
  if (activation == Activation::kGeluExact) return body(ExactGelu{});
  if (__builtin_expect(activation == Activation::kTanh, 0)) return body(Tanh{});
  if (__builtin_expect(activation == Activation::kSigmoid, 0)) return body(Sigmoid{});
  // (1 + tanh u) / 2 is the logistic function of 2u. A cubic of 0 would make NaN of a large x.
  constexpr float kGeluLinear = -2 * kLog2E * 0.797884561f;
  const bool is_gelu = activation == Activation::kGelu;
  body(Logistic{is_gelu ? kGeluLinear : -kLog2E, is_gelu ? kGeluLinear * 0.044715f : -FLT_MIN});
}

}  // namespace activations

struct Activate {
  static constexpr EpilogueLevel kLevel = EpilogueLevel::kFused;
  static constexpr bool kIsRare = false;
  Activation activation = Activation::kNone;

  Activate() = default;
  explicit Activate(const MatrixView& view) : activation(view.activation) {}

  EpilogueLevel level() const {
    return activation == Activation::kNone ? EpilogueLevel::kBare : kLevel;
  }
  void for_each_operand(auto) {}

  template <class Sums>
  JAXGEMM_HOST_DEVICE void apply(Sums& sums, Coefficients) const {
    if constexpr (Sums::kHasFloats) {
      if (sums.member() == 1) return;
      activations::with_function(activation,
                                 [&](auto function) JAXGEMM_INLINE { sums.transform(function); });
    } else {  // which take only relu
      sums.transform([](int32_t x) -> uint32_t { return x < 0 ? 0 : x; });
    }
  }
};

}  // namespace jaxgemm
