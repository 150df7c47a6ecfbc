// What a plan keeps in its workspace: padded copies of a and b, and split-K's partial sums.
// XLA gives each call its own, so calls share nothing, and nothing in it needs to start as zero.
#pragma once

#include "plan/k_split.h"
#include "plan/kernel_spec.h"

namespace jaxgemm {

struct WorkspaceLayout {
  int64_t padded_bytes[2] = {};  // of a and b; 0 for one that is read where it lies
  int64_t partial_bytes = 0;

  int64_t offset(Role operand) const { return operand == kA ? 0 : padded_bytes[kA]; }
  int64_t partials_offset() const { return padded_bytes[kA] + padded_bytes[kB]; }
  int64_t bytes() const { return partials_offset() + partial_bytes; }
};

WorkspaceLayout make_workspace_layout(const KernelSpec& kernel, const MatrixView& view,
                                      const KSplit& split);

// None for an aligned product that fills the GPU. Otherwise the size of the operands and the
// result together, or 64 MiB if that is more.
int64_t workspace_budget(const KernelSpec& kernel, const MatrixView& view, const Device& device);

// In elements.
int64_t padded_pitch(int64_t row_length);

// `view` with the operand in `role` replaced by its padded copy at `address`.
MatrixView with_padded_operand(MatrixView view, const KernelSpec& kernel, Role role,
                               uintptr_t address);

// A view whose result is the bare 32-bit sums of each slice, at `address`: [slice, batch, m, n].
// Those of a gated product are two such arrays, the twins of its result.
MatrixView partial_sums(const MatrixView& view, const KSplit& split, uintptr_t address);

}  // namespace jaxgemm
