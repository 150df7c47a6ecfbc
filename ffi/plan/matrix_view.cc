#include "plan/matrix_view.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace jaxgemm {
namespace {

void swap_operands(Problem& problem) {
  std::swap(problem.tensors[kA], problem.tensors[kB]);
  std::swap(problem.m, problem.n);
  for (auto* group : {&problem.batch, &problem.m, &problem.n, &problem.k}) {
    for (Axis& axis : *group) std::swap(axis.stride[kA], axis.stride[kB]);
  }
}

// Returns the group's main axis and appends the rest to `others`.
Axis take_main_axis(const std::vector<Axis>& group, Role first, Role second,
                    std::vector<Axis>& others) {
  const auto main = std::ranges::max_element(group, {}, [&](const Axis& axis) {
    return std::tuple(axis.stride[first] == 1, axis.stride[second] == 1, axis.size);
  });
  if (main == group.end()) return {};
  others.insert(others.end(), group.begin(), main);
  others.insert(others.end(), main + 1, group.end());
  return *main;
}

}  // namespace

std::string_view MatrixView::name(Role role) const {
  if (swapped && role == kA) return kRoleNames[kB];
  if (swapped && role == kB) return kRoleNames[kA];
  return kRoleNames[role];
}

MatrixView view_as_matrices(const Problem& given) {
  Problem problem = given;
  MatrixView view;
  view.swapped = !problem.m.empty() && problem.m.front().stride[kD] == 1;
  if (view.swapped) swap_operands(problem);
  view.tensors = problem.tensors;
  view.alpha = problem.alpha;
  view.beta = problem.beta;
  view.m = take_main_axis(problem.m, kA, kD, view.batch);
  view.n = take_main_axis(problem.n, kD, kB, view.batch);
  view.k = take_main_axis(problem.k, kA, kB, view.outer_k);
  view.batch.insert(view.batch.end(), problem.batch.begin(), problem.batch.end());
  return view;
}

}  // namespace jaxgemm
