// The launches around a product. `view` is the problem as it was asked, and the Launch has it as
// the product sees it. Everything here throws CudaError on failure.
#pragma once

#include "plan/workspace.h"

namespace jaxgemm {

struct SplitParams;

// Copies each operand whose address differs between `view` and the launch's input.
void launch_padding(const MatrixView& view, const Launch& launch);
// The same for a kernel that wants K-major operands, which it also transposes.
void launch_repacking(const MatrixView& view, const Launch& launch);
// Notes the lines of f32 a and b, and then repacks them as two terms. One that has no copy in the
// workspace is presplit.
void launch_splitting(const MatrixView& view, const Launch& launch);
// The same for one operand alone, into the PresplitLayout at which `terms` has it.
void launch_presplitting(const MatrixView& view, const MatrixView& terms, Role role,
                         CUstream_st* stream);
// What launch_splitting does if has_short_lines.
void launch_short_splitting(const MatrixView& from, const MatrixView& to, const SplitParams& split,
                            CUstream_st* stream);
void launch_group_table(const MatrixView& view, const Launch& launch);
// Adds up the slices that are the launch's output, and finishes `view`'s product with them.
void launch_finish(const MatrixView& view, const Launch& launch);

void load_padding();
void load_repacking();  // and splitting
void load_short_splitting();
void load_group_table();
void load_finish();

// Of a buffer that starts with an operand's terms, as `terms` has them. Offsets are in bytes.
struct PresplitLayout {
  PresplitLayout(const MatrixView& terms, Role role);

  int64_t notes;
  int64_t tail;   // of zeros, which is never empty
  int64_t bytes;  // no fewer than the workspace would have needed for it
};

// What the kernels that copy operands into the workspace share.

inline constexpr int kMostCopies = 3;

// a, b or its twin.
struct CopiedOperand {
  Role role;
  int member;

  explicit CopiedOperand(int index) : role(index == 0 ? kA : kB), member(index == 2) {}
  bool moves(const MatrixView& from, const MatrixView& to) const {
    const TwinnedTensor& copy = to.tensors[role];
    return member <= copy.twins.count && copy.address != from.tensors[role].address;
  }
};

struct CopiedMatrices {
  OuterIndexer indexer;
  int64_t count;
};

// A broadcast axis is copied once, and of a stack one layer.
inline CopiedMatrices copied_matrices(const MatrixView& view, Role role) {
  OuterAxes outer = view.outer_axes();
  for (Axis& axis : outer) axis.size = axis.stride[role] ? axis.size : 1;
  if (view.is_stacked()) outer.back().size = 1;
  return {{FastDivmod(outer[0].size), FastDivmod(outer[1].size), Layer::of(view)}, extent(outer)};
}

}  // namespace jaxgemm
