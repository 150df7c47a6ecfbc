// What a plan keeps in its workspace, and how that changes the view of a problem.
#pragma once

#include "epilogue/epilogue.h"
#include "plan/family.h"

namespace jaxgemm {

// Stands for sizes whose sum might not fit 64 bits.
inline constexpr int64_t kFarPastAnyBudget = int64_t{1} << 56;

// Whether the epilogue has an op that no tiled kernel has compiled in. The sums then go through the
// workspace, even in one slice.
inline bool needs_finish(const MatrixView& view) {
  return epilogue_level(view) > EpilogueLevel::kFused;
}

// With the sections that every family needs alike.
WorkspaceLayout make_workspace_layout(const KernelSpec& kernel, const MatrixView& view,
                                      const KSplit& split);

// None for a product that fills the GPU `waves` times and needs no copy. Otherwise the size of the
// operands and the result together, or 64 MiB if that is more. What needs_finish gets its sums too.
int64_t workspace_budget(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                         double waves);

// Of the copy of a or b, in elements.
int64_t padded_pitch(const KernelSpec& kernel, const MatrixView& view, Role role);

// `view` with the operand in `role` replaced by its padded copy at `address`.
MatrixView with_padded_operand(MatrixView view, const KernelSpec& kernel, Role role,
                               uintptr_t address);

// A view whose result is the bare 32-bit sums of each slice, at `address`: [slice, batch, m, n].
// Those of a gated product are two such arrays, the twins of its result.
MatrixView partial_sums(const MatrixView& view, const KSplit& split, uintptr_t address);

}  // namespace jaxgemm
