#include <utility>

#include "core/portable.h"
#include "problem/problem.h"

namespace jaxgemm {
namespace {

void check_form(const Problem& problem, Ragged ragged) {
  const Tensors& tensors = problem.tensors;
  if (tensors[kIndex].present || tensors[kB].twins.count > 0)
    refuse("a grouped product takes no index or gate");
  for (const RoleTraits& traits : kRoles) {
    if (traits.is_elementwise && problem.stack.stride[traits.role] != 0)
      refuse(traits.key, " differs from group to group, but all must share it");
  }
  if (ragged == Ragged::kDepth &&
      (!problem.first_linear_op().empty() || problem.activation != Activation::kNone ||
       tensors[kD].twins.count > 0))
    refuse("a ragged K takes no epilogue");
  if (problem.m.size() > 1 || problem.n.size() > 1 || problem.k.size() > 1)
    refuse("a grouped product takes one axis each for M, N and K");

  const auto runs_along = [](const std::vector<Axis>& axes, Role role) {
    return axes.empty() || axes.front().stride[role] == 1;
  };
  if (ragged == Ragged::kRows) {
    if (!problem.batch.empty() || !runs_along(problem.k, kA) || !runs_along(problem.n, kD) ||
        problem.stack.stride[kA] + problem.stack.stride[kAScale] != 0 || narrow_role(tensors) == kA)
      refuse("ragged rows need a wide or 8-bit a of [M, K], and a result of [M, N]");
  } else if (problem.batch.size() > 1 || problem.stack.size > 1 || !runs_along(problem.m, kA) ||
             !runs_along(problem.n, kB) || narrow_role(tensors) || has_operand_scales(tensors) ||
             (!problem.batch.empty() &&
              problem.batch.front().stride[kA] + problem.batch.front().stride[kB] != 0)) {
    refuse("a ragged K needs a of [K, M] and b of [K, N], with no scales");
  }
}

}  // namespace

Grouping make_grouping(std::string_view ragged, int64_t batch, int64_t all_groups, int64_t groups,
                       uintptr_t sizes, uintptr_t offsets) {
  if (ragged != "rows" && ragged != "depth")
    refuse("ragged is '", ragged, "', but must be 'rows' or 'depth'");
  if (std::min({batch, all_groups, groups}) < 1 ||
      std::max(all_groups, groups) > kMostRaggedRows / batch)
    refuse("there are ", batch, " x ", all_groups, " sizes and ", batch, " x ", groups,
           " groups, but each must be from 1 to ", kMostRaggedRows);
  return {ragged == "rows" ? Ragged::kRows : Ragged::kDepth,
          static_cast<uint32_t>(batch),
          static_cast<uint32_t>(all_groups),
          static_cast<uint32_t>(groups),
          reinterpret_cast<const int32_t*>(sizes),
          reinterpret_cast<const int32_t*>(offsets)};
}

Problem grouped_problem(Problem problem, Grouping grouping) {
  check_form(problem, grouping.ragged);
  const bool has_ragged_rows = grouping.ragged == Ragged::kRows;
  const int64_t rows = extent(has_ragged_rows ? problem.m : problem.k);
  if (rows > kMostRaggedRows || rows % grouping.batch != 0)
    refuse("the ragged axis has ", rows, " rows, but must be ", grouping.batch,
           " equal segments, and the limit is ", kMostRaggedRows);
  if (has_ragged_rows) problem.batch = {std::exchange(problem.stack, {})};

  const int64_t matrices = extent(problem.batch), own = int64_t{grouping.batch} * grouping.groups;
  if (matrices != own && !(has_ragged_rows && matrices == grouping.groups))
    refuse(has_ragged_rows ? "b" : "the result", " has ", matrices, " matrices, but there are ",
           grouping.batch, " x ", grouping.groups, " groups");
  grouping.segment_rows = rows / grouping.batch;
  grouping.segment_matrices = matrices == own ? grouping.groups : 0;
  problem.grouping = grouping;
  return problem;
}

}  // namespace jaxgemm
