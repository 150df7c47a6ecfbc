// An entry of a stage's table of scales, which serves two neighbours, and what it does to a pair.
#pragma once

#include "codes/mixed_config.h"
#include "codes/mixed_forms.h"
#include "ptx/pair.cuh"

namespace jaxgemm {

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
