#include "problem/problem.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "problem/problem_types.h"

namespace jaxgemm {
namespace {

using AxesByLabel = std::map<int64_t, Axis>;

void add_buffer(AxesByLabel& axes, Role role, const LabelledBuffer& buffer, const Tensor& tensor,
                const Encoding& encoding, int64_t result_rank) {
  const std::string_view name = name_of(role);
  const bool is_operand = role == kA || role == kB, is_scale = role >= kScale;
  if (role != kD && buffer.labels.size() != buffer.shape.size()) {
    refuse(name, " has ", buffer.shape.size(), " dimensions but ", buffer.labels.size(), " labels");
  }
  if (tensor.packed && std::ranges::count(buffer.labels, encoding.packed_label) != 1) {
    refuse(name, " must have the packed label, ", encoding.packed_label, ", once");
  }
  int64_t stride = 1;
  for (int64_t dim = std::ssize(buffer.shape) - 1; dim >= 0; --dim) {
    const int64_t size = buffer.shape[dim];
    const int64_t label = role == kD ? dim : buffer.labels[dim];
    const bool contracted = label >= result_rank, stacked = label == kStackLabel;
    const bool packed = tensor.packed && label == encoding.packed_label;
    if (size < 0 || size > kMaxDimension) {
      refuse("dimension ", dim, " of ", name, " is ", size, ", but the limit is ", kMaxDimension);
    }
    if (stacked && (size == 0 || !kRoles[role].may_be_stacked)) {
      refuse(name, " is a stack of ", size,
             ", but a stack is not empty, and holds no alpha, beta or index");
    }
    if ((label < 0 && !stacked) || (contracted && !is_operand && !is_scale)) {
      refuse(name, " has label ", label, ", which is no axis of the result");
    }
    if (size == 1 && !packed) continue;
    Axis& axis = axes[label];
    if (axis.size == 1 && (role == kD || stacked || (contracted && is_operand && !packed)))
      axis.size = size;
    axis.packed |= packed;
    if (is_scale && !stacked && label < std::ssize(encoding.blocks))
      axis.block = encoding.blocks[label];
    if (axis.block < 1) refuse("label ", label, " has block ", axis.block, ", but the least is 1");
    if (axis.length(role, tensor) != size) {
      refuse("dimension ", dim, " of ", name, " is ", size, ", but must be ",
             axis.length(role, tensor), packed ? "" : " or 1");
    }
    axis.stride[role] += stride;
    if (__builtin_mul_overflow(stride, std::max<int64_t>(size, 1), &stride)) {
      refuse(name, " has more than 2^63 elements");
    }
  }
}

bool continues(const Axis& inner, const Axis& outer, const Tensors& tensors) {
  if (outer.packed || (inner.packed && inner.size % kRunCodes != 0)) return false;
  if (inner.has_scales() && (inner.size % inner.block != 0 || outer.block != 1)) return false;
  // An inner axis without scales only makes the outer one's blocks longer.
  for (int i = 0; i < (inner.has_scales() ? kRoleCount : kScale); ++i) {
    if (outer.stride[i] != inner.stride[i] * inner.length(Role(i), tensors[i])) return false;
  }
  return inner.size * outer.size <= kMaxDimension;
}

void extend(Axis& inner, const Axis& outer) {
  if (!inner.has_scales() && outer.has_scales()) {
    inner.block = std::max<int64_t>(1, inner.size * outer.block);
    for (Role role : kBlockRoles) inner.stride[role] = outer.stride[role];
  }
  inner.size *= outer.size;
}

// Leaves the axes innermost first, as `order` holds them.
void merge_neighbours(std::vector<Axis>& axes, Role order, const Tensors& tensors) {
  std::ranges::stable_sort(axes, {}, [order](const Axis& axis) { return axis.stride[order]; });
  std::vector<Axis> merged;
  for (const Axis& axis : axes) {
    if (!merged.empty() && continues(merged.back(), axis, tensors)) {
      extend(merged.back(), axis);
    } else {
      merged.push_back(axis);
    }
  }
  axes = std::move(merged);
}

std::vector<Axis>& result_group(Problem& problem, const Axis& axis) {
  const auto varies = [&](Role role) {
    return axis.stride[role] != 0 || axis.stride[scale_of(role)] != 0 ||
           (axis.has_scales() && narrow_role(problem.tensors) == role);
  };
  const bool in_a = varies(kA), in_b = varies(kB);
  const bool in_neither = axis.stride[kA] == 0 && axis.stride[kB] == 0;
  if (in_a == in_b || in_neither || axis.stride[kAlpha] != 0 || axis.stride[kBeta] != 0) {
    return problem.batch;
  }
  return in_a ? problem.m : problem.n;
}

void check_twins(const Problem& problem) {
  const Tensors& tensors = problem.tensors;
  const bool gated = tensors[kB].twins.count > 0, saves = tensors[kD].twins.count > 0;
  for (const RoleTraits& traits : kRoles) {
    const TwinnedTensor& tensor = tensors[traits.role];
    const int wanted = tensor.present ? twins_of(traits.role, gated, saves) : 0;
    if (tensor.twins.count != wanted)
      refuse(name_of(traits.role), " has ", tensor.twins.count, " twins, but must have ", wanted);
  }
  if (!gated) return;
  if (narrow_role(tensors) == kA) refuse("a is narrow, but only b may be in a gated product");
  if (const std::string_view extra = problem.first_linear_op(); !extra.empty())
    refuse("a gated product takes no ", extra);
}

}  // namespace

int64_t extent(std::span<const Axis> axes) {
  int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.size;
  return product;
}

std::string_view Problem::first_linear_op() const {
  if (alpha != 1 || tensors[kAlpha].present) return "alpha";
  for (const RoleTraits& traits : kRoles) {
    if (traits.is_elementwise && tensors[traits.role].present) return traits.key;
  }
  return {};
}

int64_t result_elements(const Problem& problem) {
  return extent(problem.batch) * extent(problem.m) * extent(problem.n);
}

Problem make_problem(const LabelledBuffers& buffers, double alpha, double beta,
                     const Encoding& encoding, Activation activation, Precision precision) {
  Problem problem;
  problem.tensors = typed_tensors(buffers, encoding);
  problem.alpha = alpha;
  problem.beta = beta;
  problem.activation = activation;
  problem.precision = precision;
  check_twins(problem);
  check_arithmetic(problem);
  const int64_t result_rank = std::ssize(buffers[kD].value().shape);
  const Role last = narrow_role(problem.tensors).value_or(kB);
  AxesByLabel axes;
  const auto add = [&](Role role) {
    add_buffer(axes, role, buffers[role].value(), problem.tensors[role], encoding, result_rank);
  };
  // The result and a wide operand go first: they fix the sizes that the others must match.
  for (Role role : {kD, other_operand(last), last}) add(role);
  for (const RoleTraits& traits : kRoles) {
    if (!traits.is_required && buffers[traits.role]) add(traits.role);
  }
  if (const auto stack = axes.extract(kStackLabel)) problem.stack = stack.mapped();
  for (const auto& [label, axis] : axes) {
    if (axis.size == 1) continue;
    (label < result_rank ? result_group(problem, axis) : problem.k).push_back(axis);
  }
  for (auto* group : {&problem.batch, &problem.m, &problem.n}) {
    merge_neighbours(*group, kD, problem.tensors);
  }
  merge_neighbours(problem.k, kA, problem.tensors);

  const size_t most_axes =
      std::max(problem.batch.size() + problem.m.size() + problem.n.size(), problem.k.size());
  if (most_axes > kMaxAxes) {
    refuse("the product has ", most_axes, " axes that do not merge, but the limit is ", kMaxAxes);
  }
  return problem;
}

}  // namespace jaxgemm
