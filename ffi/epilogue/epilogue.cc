#include "epilogue/epilogue.h"

namespace jaxgemm {
namespace {

Coefficient make_coefficient(const MatrixView& view, Role role, double constant) {
  return {reinterpret_cast<const uint32_t*>(view.tensors[role].address),
          view.tensors[kD].dtype == DType::kI32
              ? static_cast<uint32_t>(static_cast<int32_t>(constant))
              : same_bits<uint32_t>(static_cast<float>(constant))};
}

void for_each_operand(auto&& linear, auto&& later, auto visit) {
  const auto if_present = [&](ElementOperand& operand) {
    if (operand.tensor.present) visit(operand);
  };
  linear.for_each_operand(if_present);
  later.for_each_operand(if_present);
}

}  // namespace

EpilogueParams::EpilogueParams(const MatrixView& view, bool transposed)
    : ResultParams{},
      output_offsets{0, view.tensors[kD].distance_to(1), view.tensors[kD].distance_to(2)},
      later_ops(view),
      linear_ops(view) {
  d = make_rows(view, kD, view.n, view.m);
  d_type = view.tensors[kD].dtype;
  d_alignment = alignment_class(view, kD, view.n);
  level = epilogue_level(view);
  saves = view.tensors[kD].twins.count > 0, only_saves = view.only_saves;
  is_transposed = transposed, finishes_in_place = transposed && lies_in_pairs(view);
  linear_active = linear_ops.active(), later_active = later_ops.active();
  for_each_operand(linear_ops, later_ops, [&](ElementOperand& operand) {
    uint16_t& first = operand.is_vector ? first_vector : first_matrix;
    operand.is_first = first == 0;
    if (first == 0) first = reinterpret_cast<char*>(&operand) - reinterpret_cast<char*>(this);
  });
  outer = make_indexer(view);
  alpha = make_coefficient(view, kAlpha, view.alpha), alpha_outer = outer_strides(view, kAlpha);
  beta = make_coefficient(view, kBeta, view.beta), beta_outer = outer_strides(view, kBeta);
}

EpilogueLevel epilogue_level(const MatrixView& view) {
  using enum EpilogueLevel;
  const bool saves = view.tensors[kD].twins.count > 0;
  const bool scales = view.alpha != 1 || view.tensors[kAlpha].present;
  return std::max({saves    ? kFused
                   : scales ? kScaled
                            : kBare,
                   LinearOps(view).level(), LaterOps(view).level()});
}

bool lies_in_pairs(const MatrixView& view) {
  const auto has_pairs = [&](Role role) {
    return view.n.stride[role] == 1 &&
           alignment_class(view, role, view.n) >= 2 * bytes_of(view.tensors[role].dtype);
  };
  bool all = has_pairs(kD);
  for_each_operand(LinearOps(view), LaterOps(view), [&](const ElementOperand& operand) {
    all &= operand.is_vector || has_pairs(operand.role);
  });
  return all;
}

}  // namespace jaxgemm
