// x * d_scale.
#pragma once

#include "epilogue/fragment.h"

namespace jaxgemm {

struct Scale {
  static constexpr EpilogueLevel kLevel = EpilogueLevel::kFused;
  static constexpr bool kIsRare = true;
  ElementOperand scale;

  Scale() = default;
  explicit Scale(const MatrixView& view) : scale(view, kDScale, true) {}

  // A matrix is too rare to earn its code in every kernel.
  EpilogueLevel level() const {
    if (!scale.tensor.present) return EpilogueLevel::kBare;
    return scale.is_vector ? kLevel : EpilogueLevel::kFinishing;
  }
  void for_each_operand(auto visit) { visit(scale); }

  template <class Sums>
  JAXGEMM_HOST_DEVICE void apply(Sums& sums, Coefficients) const {
    if constexpr (Sums::kReadsVectors) {
      sums.combine_vector(scale, Multiply{});
    } else if constexpr (Sums::kHasFloats) {
      sums.combine(scale, Multiply{});
    }
  }
};

}  // namespace jaxgemm
