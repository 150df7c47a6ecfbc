// The one epilogue: alpha, the linear ops, the saved values, the later ops, the result. Free of
// CUDA.
//
// An op is a file in ops/, and a name in one of the two lists below. It is made from a MatrixView,
// and travels in a kernel's parameters. It has:
//   kLevel             the first level into which it is compiled
//   level()            that which this product needs of it; kBare if it has nothing to do
//   for_each_operand   which shows a kernel what to send for early
//   apply(sums, ...)   on any Fragment
// At kFinishing it changes no kernel of a product, and works for all of them through the finish
// pass.
#pragma once

#include <algorithm>

#include "epilogue/ops/activation.h"
#include "epilogue/ops/addends.h"
#include "epilogue/ops/gate.h"
#include "epilogue/ops/scale.h"

namespace jaxgemm {

template <class... Ops>
struct OpList : Ops... {
  OpList() = default;
  explicit OpList(const MatrixView& view) : Ops(view)... {}

  EpilogueLevel level() const { return std::max({Ops::level()...}); }
  void for_each_operand(auto visit) const { (Ops::for_each_operand(visit), ...); }

  template <EpilogueLevel kLevel, class Sums>
  JAXGEMM_HOST_DEVICE void apply(Sums& sums, Coefficients coefficients) const {
    (apply_one<kLevel, Ops>(sums, coefficients), ...);
  }

 private:
  template <EpilogueLevel kLevel, class Op, class Sums>
  JAXGEMM_HOST_DEVICE void apply_one(Sums& sums, Coefficients coefficients) const {
    if constexpr (Op::kLevel <= kLevel) Op::apply(sums, coefficients);
  }
};

// A backward pass saves what lies between these two.
using LinearOps = OpList<Scale, Addends>;
using LaterOps = OpList<Activate, Gate>;

// The result, then its twins.
inline constexpr int kOutputs = 3;

// alpha or beta: a constant, or a buffer on the device. It is int32 if the result is, and else f32.
struct Coefficient {
  const uint32_t* values = nullptr;
  uint32_t constant = same_bits<uint32_t>(1.0f);

  JAXGEMM_HOST_DEVICE uint32_t at(int64_t offset) const {
    return values ? values[offset] : constant;
  }
};

// Each line of parameters costs a short kernel a cache miss, so what all need comes first.
struct EpilogueParams {
  Rows d;
  DType d_type;
  EpilogueLevel level = EpilogueLevel::kBare;
  bool saves = false, only_saves = false;
  int d_alignment;  // and that of the saved outputs
  OuterIndexer outer;
  Coefficient alpha, beta;
  OuterStrides alpha_outer, beta_outer;
  LaterOps later_ops;
  int64_t output_offsets[kOutputs];           // from d
  ElementOperand first_vector, first_matrix;  // of the ops' operands
  LinearOps linear_ops;

  EpilogueParams() = default;
  explicit EpilogueParams(const MatrixView& view);

  JAXGEMM_HOST_DEVICE uint32_t m() const { return d.count; }
  JAXGEMM_HOST_DEVICE uint32_t n() const { return d.length; }
  JAXGEMM_HOST_DEVICE bool only_scales() const { return level <= EpilogueLevel::kScaled; }
  JAXGEMM_HOST_DEVICE bool is_gated() const { return later_ops.Gate::is_on; }
  JAXGEMM_HOST_DEVICE Coefficients coefficients(const OuterIndex& index) const {
    return {alpha.at(alpha_outer.offset(index)), beta.at(beta_outer.offset(index))};
  }

  // Finishes and stores a fragment, for a product that needs no more than kLevel.
  template <EpilogueLevel kLevel, class Sums>
  JAXGEMM_HOST_DEVICE void run(Sums& sums, Coefficients coefficients) const {
    using Value = Sums::Value;
    if constexpr (kLevel >= EpilogueLevel::kScaled) {
      const Value factor = same_bits<Value>(coefficients.alpha);
      if (factor != 1) sums.transform([&](Value sum) { return Multiply{}(factor, sum); });
    }
    if constexpr (kLevel <= EpilogueLevel::kScaled) {
      sums.store(false);
    } else {
      if (!only_scales()) linear_ops.apply<kLevel>(sums, coefficients);
      // One copy of the code stores what is saved, and then the result.
      JAXGEMM_ROLLED
      for (int saving = Sums::kHasFloats && saves; saving >= only_saves; --saving) {
        if (!saving && !only_scales()) later_ops.apply<kLevel>(sums, coefficients);
        sums.store(saving);
        if (!saving) return;
      }
    }
  }
};

EpilogueLevel epilogue_level(const MatrixView& view);

// Whether a tile that has the result's columns along its rows can finish it in place. Pairs of
// neighbours must be aligned in the result and in each matrix operand, and no vector may run down
// it.
bool lies_in_pairs(const MatrixView& view);

}  // namespace jaxgemm
