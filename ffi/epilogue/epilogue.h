// The one epilogue: alpha, the linear ops, the saved values, the later ops, the result. Free of
// CUDA.
//
// An op is a file in ops/, and a name in one of the two lists below. It is made from a MatrixView,
// and travels in a kernel's parameters. It has:
//   kLevel             the first level into which it is compiled
//   kIsRare            whether its code should lie apart, since a jump over it misses the cache
//   level()            that which this product needs of it; kBare if it has nothing to do
//   for_each_operand   which shows a kernel what to send for early
//   apply(sums, ...)   on any Fragment, if it has something to do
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
  void for_each_operand(auto visit) { (Ops::for_each_operand(visit), ...); }

  // A bit for each op that has work, so that a kernel need not read the others' parameters.
  uint8_t active() const { return ((Ops::level() > EpilogueLevel::kBare ? kBit<Ops> : 0) | ...); }

  template <EpilogueLevel kLevel, class Sums>
  JAXGEMM_HOST_DEVICE void apply(uint32_t active, Sums& sums, Coefficients coefficients) const {
    if (active) (apply_one<kLevel, Ops>(active, sums, coefficients), ...);
  }

  template <class Op>
  static constexpr uint32_t kBit = [] {
    uint32_t bit = 1;
    (void)((std::is_same_v<Op, Ops> || (bit <<= 1, false)) || ...);
    return bit;
  }();

 private:
  static_assert(sizeof...(Ops) <= 8);

  template <EpilogueLevel kLevel, class Op, class Sums>
  JAXGEMM_HOST_DEVICE void apply_one(uint32_t active, Sums& sums, Coefficients coefficients) const {
    if constexpr (Op::kLevel <= kLevel) {
      if (__builtin_expect((active & kBit<Op>) != 0, !Op::kIsRare)) Op::apply(sums, coefficients);
    }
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

// What every product reads. Each line of parameters costs a short kernel a cache miss.
struct ResultParams {
  Rows d;
  DType d_type;
  uint8_t d_alignment;  // and that of the saved outputs
  EpilogueLevel level;
  bool saves, only_saves;
  bool is_transposed;      // a tile's rows are the result's columns
  bool finishes_in_place;  // it is, and lies_in_pairs
  uint8_t linear_active, later_active;
  // Where the ops' first such operands lie in EpilogueParams; 0 if there is none.
  uint16_t first_vector, first_matrix;
  OuterIndexer outer;
  Coefficient alpha, beta;
  OuterStrides alpha_outer, beta_outer;

  JAXGEMM_HOST_DEVICE uint32_t m() const { return d.count; }
  JAXGEMM_HOST_DEVICE uint32_t n() const { return d.length; }
  JAXGEMM_HOST_DEVICE uint32_t tile_rows() const { return is_transposed ? n() : m(); }
  JAXGEMM_HOST_DEVICE bool only_scales() const { return level <= EpilogueLevel::kScaled; }
  JAXGEMM_HOST_DEVICE bool is_gated() const { return later_active & LaterOps::kBit<Gate>; }
  JAXGEMM_HOST_DEVICE Coefficients coefficients(const OuterIndex& index) const {
    return {alpha.at(alpha_outer.offset(index)), beta.at(beta_outer.offset(index))};
  }
};

struct EpilogueParams : ResultParams {
  int64_t output_offsets[kOutputs];  // from d
  LaterOps later_ops;
  LinearOps linear_ops;

  EpilogueParams() = default;
  explicit EpilogueParams(const MatrixView& view, bool transposed = false);

  // At first_vector or first_matrix.
  JAXGEMM_HOST_DEVICE const ElementOperand& operand(uint32_t place) const {
    return *reinterpret_cast<const ElementOperand*>(reinterpret_cast<const char*>(this) + place);
  }

  // Finishes and stores a fragment, for a product that needs no more than kLevel.
  template <EpilogueLevel kLevel, class Sums>
  JAXGEMM_HOST_DEVICE void run(Sums& sums, Coefficients coefficients) const {
    using Value = Sums::Value;
    if constexpr (kLevel >= EpilogueLevel::kScaled) {
      const Value factor = same_bits<Value>(coefficients.alpha);
      if (!Sums::kIsLarge || factor != 1)
        sums.transform([&](Value sum) { return Multiply{}(factor, sum); });
    }
    if constexpr (kLevel <= EpilogueLevel::kScaled) {
      sums.store(false);
    } else {
      linear_ops.apply<kLevel>(linear_active, sums, coefficients);
      // One copy of the code stores what is saved, and then the result.
      JAXGEMM_ROLLED
      for (int saving = Sums::kHasFloats && saves; saving >= only_saves; --saving) {
        if (!saving) later_ops.apply<kLevel>(later_active, sums, coefficients);
        sums.store(saving);
        if (!saving) return;
      }
    }
  }
};

EpilogueLevel epilogue_level(const MatrixView& view);

// Whether a tile that has the result's columns along its rows can finish it in place, which is
// much quicker. Pairs of neighbours must be aligned in the result, and in each of the ops' operands
// that is no vector.
bool lies_in_pairs(const MatrixView& view);

}  // namespace jaxgemm
