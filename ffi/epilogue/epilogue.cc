#include "epilogue/epilogue.h"

namespace jaxgemm {
namespace {

Coefficient make_coefficient(const MatrixView& view, Role role, double constant) {
  return {reinterpret_cast<const uint32_t*>(view.tensors[role].address),
          view.tensors[kD].dtype == DType::kI32
              ? static_cast<uint32_t>(static_cast<int32_t>(constant))
              : same_bits<uint32_t>(static_cast<float>(constant))};
}

void for_each_operand(const LinearOps& linear, const LaterOps& later, auto visit) {
  const auto if_present = [&](const ElementOperand& operand) {
    if (operand.tensor.present) visit(operand);
  };
  linear.for_each_operand(if_present);
  later.for_each_operand(if_present);
}

}  // namespace

EpilogueParams::EpilogueParams(const MatrixView& view)
    : d(make_rows(view, kD, view.n, view.m)),
      d_type(view.tensors[kD].dtype),
      level(epilogue_level(view)),
      saves(view.tensors[kD].twins.count > 0),
      only_saves(view.only_saves),
      d_alignment(alignment_class(view, kD, view.n)),
      outer(make_indexer(view)),
      alpha(make_coefficient(view, kAlpha, view.alpha)),
      beta(make_coefficient(view, kBeta, view.beta)),
      alpha_outer(outer_strides(view, kAlpha)),
      beta_outer(outer_strides(view, kBeta)),
      later_ops(view),
      output_offsets{0, view.tensors[kD].distance_to(1), view.tensors[kD].distance_to(2)},
      linear_ops(view) {
  for_each_operand(linear_ops, later_ops, [&](const ElementOperand& operand) {
    ElementOperand& first = operand.is_vector ? first_vector : first_matrix;
    if (!first.tensor.present) first = operand;
  });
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
    all &= operand.is_vector ? operand.row_stride == 0 : has_pairs(operand.role);
  });
  return all;
}

}  // namespace jaxgemm
