// A Problem as a tiled kernel sees it: a batch of matrix products with one m, n and k axis.
#pragma once

#include "plan/problem.h"

namespace jaxgemm {

struct MatrixView {
  std::array<Tensor, kRoleCount> tensors;
  float alpha, beta;
  Axis m, n, k;
  std::vector<Axis> batch;    // every other axis of the result
  std::vector<Axis> outer_k;  // every other contracted axis
  // Kernels store rows along n, so a result that runs along m is computed as (b^T a^T).
  bool swapped;

  // The caller's name for the tensor now in `role`.
  std::string_view name(Role role) const;
  // The axis of a or b that is not contracted.
  const Axis& free_axis(Role role) const { return role == kA ? m : n; }
};

// Picks as m, n and k the axes with unit stride where there are any, else the longest.
MatrixView view_as_matrices(const Problem& problem);

}  // namespace jaxgemm
