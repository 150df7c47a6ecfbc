// What a plan keeps in its workspace: padded copies of a and b, the notes and flags of split f32,
// split-K's partial sums, and the table of a grouped product. XLA gives each call its own, so calls
// share nothing.
#pragma once

#include "plan/kernel_spec.h"
#include "schedule/tile_order.h"

namespace jaxgemm {

inline constexpr int64_t kSectionAlignment = 256;

struct WorkspaceLayout {
  int64_t padded_bytes[2] = {};  // of a and b; 0 for one that is read where it lies
  int64_t note_bytes[2] = {}, flag_bytes = 0;
  int64_t partial_bytes = 0, table_bytes = 0;

  int64_t offset(Role operand) const { return operand == kA ? 0 : padded_bytes[kA]; }
  int64_t copied_bytes() const { return padded_bytes[kA] + padded_bytes[kB]; }
  int64_t notes_offset(Role operand) const {
    return copied_bytes() + (operand == kA ? 0 : note_bytes[kA]);
  }
  int64_t flags_offset() const { return notes_offset(kB) + note_bytes[kB]; }
  int64_t partials_offset() const {
    return round_up(flags_offset() + flag_bytes, kSectionAlignment);
  }
  int64_t table_offset() const { return partials_offset() + partial_bytes; }
  int64_t bytes() const { return table_offset() + table_bytes; }
};

WorkspaceLayout make_workspace_layout(const KernelSpec& kernel, const MatrixView& view,
                                      const KSplit& split);

// None for a product that fills the GPU and needs no copy. Otherwise the size of the operands and
// the result together, or 64 MiB if that is more.
int64_t workspace_budget(const KernelSpec& kernel, const MatrixView& view, const Device& device);

// Of the copy of a or b, in elements.
int64_t padded_pitch(const KernelSpec& kernel, const MatrixView& view, Role role);

// `view` with the operand in `role` replaced by its padded copy at `address`.
MatrixView with_padded_operand(MatrixView view, const KernelSpec& kernel, Role role,
                               uintptr_t address);

// A view whose result is the bare 32-bit sums of each slice, at `address`: [slice, batch, m, n].
// Those of a gated product are two such arrays, the twins of its result.
MatrixView partial_sums(const MatrixView& view, const KSplit& split, uintptr_t address);

}  // namespace jaxgemm
