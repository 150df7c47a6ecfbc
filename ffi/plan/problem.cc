#include "plan/problem.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "plan/text.h"

namespace jaxgemm {
namespace {

using AxesByLabel = std::map<int64_t, Axis>;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(text(parts...));
}

void add_buffer(AxesByLabel& axes, Role role, const LabelledBuffer& buffer, int64_t result_rank) {
  const std::string_view name = kRoleNames[role];
  if (role != kD && buffer.labels.size() != buffer.shape.size()) {
    refuse(name, " has ", buffer.shape.size(), " dimensions but ", buffer.labels.size(), " labels");
  }
  if ((role == kAlpha || role == kBeta) && buffer.dtype != DType::kF32) {
    refuse(name, " is ", jax_name(buffer.dtype), ", but must be float32");
  }
  int64_t stride = 1;
  for (int64_t dim = std::ssize(buffer.shape) - 1; dim >= 0; --dim) {
    const int64_t size = buffer.shape[dim];
    const int64_t label = role == kD ? dim : buffer.labels[dim];
    const bool contracted = label >= result_rank;
    if (size < 0 || size > kMaxDimension) {
      refuse("dimension ", dim, " of ", name, " is ", size, ", but the limit is ", kMaxDimension);
    }
    if (label < 0 || (contracted && role != kA && role != kB)) {
      refuse(name, " has label ", label, ", which is no axis of the result");
    }
    if (size == 1) continue;
    Axis& axis = axes[label];
    if (axis.size == 1 && (contracted || role == kD)) axis.size = size;
    if (axis.size != size) {
      refuse("dimension ", dim, " of ", name, " is ", size, ", but must be ", axis.size, " or 1");
    }
    axis.stride[role] += stride;
    if (__builtin_mul_overflow(stride, std::max<int64_t>(size, 1), &stride)) {
      refuse(name, " has more than 2^63 elements");
    }
  }
}

bool continues(const Axis& inner, const Axis& outer) {
  for (int role = 0; role < kRoleCount; ++role) {
    if (outer.stride[role] != inner.stride[role] * inner.size) return false;
  }
  return inner.size * outer.size <= kMaxDimension;
}

// Leaves the axes innermost first, as `order` holds them.
void merge_neighbours(std::vector<Axis>& axes, Role order) {
  std::ranges::stable_sort(axes, {}, [order](const Axis& axis) { return axis.stride[order]; });
  std::vector<Axis> merged;
  for (const Axis& axis : axes) {
    if (!merged.empty() && continues(merged.back(), axis)) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  axes = std::move(merged);
}

std::vector<Axis>& result_group(Problem& problem, const Axis& axis) {
  const bool in_a = axis.stride[kA] != 0, in_b = axis.stride[kB] != 0;
  if (in_a == in_b || axis.stride[kAlpha] != 0 || axis.stride[kBeta] != 0) return problem.batch;
  return in_a ? problem.m : problem.n;
}

}  // namespace

int64_t extent(std::span<const Axis> axes) {
  int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.size;
  return product;
}

int64_t result_elements(const Problem& problem) {
  return extent(problem.batch) * extent(problem.m) * extent(problem.n);
}

Problem make_problem(const LabelledBuffers& buffers, float alpha, float beta) {
  Problem problem;
  problem.alpha = alpha;
  problem.beta = beta;
  const int64_t result_rank = std::ssize(buffers[kD].value().shape);
  AxesByLabel axes;
  // The result goes first: it fixes the sizes that the others must match.
  for (Role role : {kD, kA, kB, kC, kAlpha, kBeta}) {
    if (!buffers[role]) continue;
    add_buffer(axes, role, *buffers[role], result_rank);
    problem.tensors[role] = {buffers[role]->address, buffers[role]->dtype, true};
  }
  for (const auto& [label, axis] : axes) {
    (label < result_rank ? result_group(problem, axis) : problem.k).push_back(axis);
  }
  for (auto* group : {&problem.batch, &problem.m, &problem.n}) merge_neighbours(*group, kD);
  merge_neighbours(problem.k, kA);

  const size_t most_axes =
      std::max(problem.batch.size() + problem.m.size() + problem.n.size(), problem.k.size());
  if (most_axes > kMaxAxes) {
    refuse("the product has ", most_axes, " axes that do not merge, but the limit is ", kMaxAxes);
  }
  return problem;
}

}  // namespace jaxgemm
