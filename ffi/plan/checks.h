#pragma once

#include "codes/mixed_view.h"
#include "plan/workspace.h"

namespace jaxgemm {

inline constexpr int64_t kMaxTmaStrideBytes = (int64_t{1} << 40) - 1;

// The questions that several families ask of a problem. Each says whether the kernel can go on.
struct Checks {
  const KernelSpec& kernel;
  const MatrixView& view;
  std::string* why_not;  // Handlers want no reasons, so a message is built only on request.

  bool require(bool holds, const auto&... otherwise) const {
    if (!holds && why_not) *why_not = text(otherwise...);
    return holds;
  }

  // Of a and b, where neither is narrow.
  bool types() const;
  // The types, the storage and the blocks, where one is narrow.
  bool codes(const MixedConfig& config) const;
  // Whether the scales or the zeros can be fetched as they lie, as lines along the tile's rows.
  bool scale_lines(const MixedView& mixed, Role role) const;
  // The precision, a gate, the groups and the sizes.
  bool form() const;
  bool sizes() const;
  // For a kernel that cannot leave its sums to the finish pass.
  bool fused_epilogue() const {
    return require(!needs_finish(view), "lacks an op of this epilogue");
  }
  bool strides(Role role, const Axis& inner, const Axis& rows) const;
  bool operand_strides(Role role) const {
    return strides(role, kernel.inner_axis(view, role), kernel.row_axis(view, role));
  }
  bool result_strides() const { return strides(kD, view.n, view.m); }
  // To 16 bytes.
  bool aligned(Role role, const Axis& inner) const;
  // Of a and b, as far as the kernel's remedy leaves a need.
  bool operand_alignment() const;
};

}  // namespace jaxgemm
