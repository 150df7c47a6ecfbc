// The activated gate times up. Where they take turns, the gate waits in the result, rounded.
#pragma once

#include "epilogue/fragment.h"

namespace jaxgemm {

struct Gate {
  static constexpr EpilogueLevel kLevel = EpilogueLevel::kFused;
  static constexpr bool kIsRare = false;
  ElementOperand waiting;

  Gate() = default;
  explicit Gate(const MatrixView& view) {
    if (view.gated) waiting = {view, kD, false};
  }

  EpilogueLevel level() const { return waiting.tensor.present ? kLevel : EpilogueLevel::kBare; }
  void for_each_operand(auto) {}

  template <class Sums>
  JAXGEMM_HOST_DEVICE void apply(Sums& sums, Coefficients) const {
    if constexpr (Sums::kHoldsUp) {
      sums.multiply_by_up();
    } else if constexpr (Sums::kHasFloats) {
      if (sums.member() == 1) sums.combine(waiting, Multiply{});
    }
  }
};

}  // namespace jaxgemm
