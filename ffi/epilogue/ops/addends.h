// (x + bias) + beta * c.
#pragma once

#include "epilogue/fragment.h"

namespace jaxgemm {

struct Addends {
  static constexpr EpilogueLevel kLevel = EpilogueLevel::kFused;
  static constexpr bool kIsRare = false;
  ElementOperand bias, c;

  Addends() = default;
  explicit Addends(const MatrixView& view) : bias(view, kBias, true), c(view, kC, false) {}

  EpilogueLevel level() const {
    return bias.tensor.present || c.tensor.present ? kLevel : EpilogueLevel::kBare;
  }
  void for_each_operand(auto visit) { visit(bias), visit(c); }

  template <class Sums>
  JAXGEMM_HOST_DEVICE void apply(Sums& sums, Coefficients coefficients) const {
    using Value = Sums::Value;
    const Value beta = same_bits<Value>(coefficients.beta);
    bool lacks_bias = bias.tensor.present;
    if constexpr (Sums::kReadsVectors) {
      if (bias.is_vector) sums.combine_vector(bias, AddMultiple<Value>{1}), lacks_bias = false;
    }
    // One copy of the code serves both. With beta at 0, a NaN in c must not reach the result.
    JAXGEMM_ROLLED
    for (int is_c = !lacks_bias; is_c <= (c.tensor.present && beta != 0); ++is_c)
      sums.combine(is_c ? c : bias, AddMultiple<Value>{is_c ? beta : 1});
  }
};

}  // namespace jaxgemm
