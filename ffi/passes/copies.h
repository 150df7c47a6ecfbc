// What the kernels that copy operands into the workspace share.
#pragma once

#include "device/matrices.h"

namespace jaxgemm {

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
