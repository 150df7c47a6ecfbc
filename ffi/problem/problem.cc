#include "problem/problem.h"

#include <cmath>
#include <map>
#include <utility>

namespace jaxgemm {
namespace {

// The buffers as tensors, with a packed one under its codes' type.
Tensors typed_tensors(const LabelledBuffers& buffers, const Encoding& encoding) {
  using enum DType;
  Tensors tensors;
  for (int role = 0; role < kRoleCount; ++role) {
    if (const auto& buffer = buffers[role])
      tensors[role] = {{buffer->address, buffer->dtype, true}, buffer->twins};
  }
  const auto require = [&](Role role, auto is_allowed, const char* allowed) {
    if (tensors[role].present && !is_allowed(tensors[role].dtype)) {
      refuse(name_of(role), " is ", jax_name(tensors[role].dtype), ", but must be ", allowed);
    }
  };
  constexpr char kWideTypes[] = "float16, bfloat16 or float32";
  const auto is_int32 = [](DType x) { return x == kI32; };
  const bool stays_int32 = multiplies_integers(tensors) && tensors[kD].dtype == kI32;
  for (const RoleTraits& traits : kRoles) {
    const Role role = traits.role;
    if (role != kD && role != kAlpha && role != kBeta && !traits.is_elementwise) continue;
    if (stays_int32) {
      if (tensors[role].present && !traits.takes_int32)
        refuse("an int32 result takes no ", traits.key);
      require(role, is_int32, "int32, as the result is");
    } else if (role == kAlpha || role == kBeta) {
      require(role, [](DType x) { return x == kF32; }, "float32");
    } else {
      require(role, is_result_type, kWideTypes);
    }
  }

  require(kIndex, is_int32, "int32");
  if (buffers[kIndex] && !buffers[kIndex]->shape.empty()) refuse("the index must be a scalar");

  for (Role role : {kAScale, kBScale}) require(role, is_result_type, kWideTypes);
  if (has_operand_scales(tensors) && !multiplies_bytes(tensors))
    refuse("a_scale and b_scale need a and b to be two 8-bit integers or two fp8, but they are ",
           jax_name(tensors[kA].dtype), " and ", jax_name(tensors[kB].dtype));

  const std::optional<Role> narrow = narrow_role(tensors);
  if (!narrow) {
    if (!multiplies_bytes(tensors)) {
      for (Role role : {kA, kB}) require(role, is_result_type, kWideTypes);
    }
    if (tensors[kScale].present || tensors[kZero].present || encoding.packed_label >= 0) {
      refuse("a scale, a zero and packing need a narrow operand, but neither a nor b is one");
    }
    return tensors;
  }
  require(other_operand(*narrow), is_16_bit, "float16 or bfloat16 against a narrow operand");
  require(
      kScale, [](DType x) { return is_result_type(x) || x == kE8M0; },
      "float16, bfloat16, float32 or float8_e8m0fnu");
  require(
      kZero, [](DType x) { return is_result_type(x) || x == kI8 || x == kU8 || x == kI32; },
      "int8, uint8, int32, float16, bfloat16 or float32");
  if (tensors[kZero].present && !tensors[kScale].present) refuse("a zero needs a scale");
  if (encoding.packed_label >= 0) {
    require(*narrow, [](DType x) { return x == kU8; }, "uint8, as it is packed");
    tensors[*narrow].dtype = parse_dtype(encoding.packed_type);
    tensors[*narrow].packed = true;
    require(*narrow, is_4_bit, "int4, uint4 or float4_e2m1fn to be packed");
  }
  return tensors;
}

// That the precision and the epilogue suit the types.
void check_arithmetic(const Problem& problem) {
  const Tensors& tensors = problem.tensors;
  if (problem.precision == Precision::kFast) {
    if (!is_fp8(tensors[kA].dtype) || !is_fp8(tensors[kB].dtype))
      refuse("a and b are ", jax_name(tensors[kA].dtype), " and ", jax_name(tensors[kB].dtype),
             ", but must be fp8 at precision 'fast'");
  } else if (problem.precision != Precision::kFull) {
    const DType needed = problem.precision == Precision::kTf32 ? DType::kF32 : DType::kF16;
    for (Role role : {kA, kB}) {
      if (tensors[role].dtype == needed) continue;
      refuse(name_of(role), " is ", jax_name(tensors[role].dtype), ", but must be ",
             jax_name(needed), " at precision '", name_of(problem.precision), "'");
    }
  }
  if (multiplies_bytes(tensors) && tensors[kB].twins.count > 0)
    refuse("a and b are 8-bit, but a gated product needs a wider a");
  if (tensors[kD].dtype != DType::kI32) return;
  if (tensors[kD].twins.count > 0 ||
      (problem.activation != Activation::kNone && problem.activation != Activation::kRelu))
    refuse("an int32 result saves nothing, and takes no activation but relu");
  for (Role role : {kAlpha, kBeta}) {
    const double value = role == kAlpha ? problem.alpha : problem.beta;
    if (value != std::trunc(value) || value < INT32_MIN || value > INT32_MAX)
      refuse(name_of(role), " is ", std::to_string(value),
             ", but must be an int32, as the result is");
  }
}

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

void check_grouped_form(const Problem& problem, Ragged ragged) {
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

Problem make_problem(const LabelledBuffers& buffers, double alpha, double beta,
                     const Encoding& encoding, Activation activation, Precision precision) {
  Problem problem{{typed_tensors(buffers, encoding), alpha, beta, activation, precision}};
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
  check_grouped_form(problem, grouping.ragged);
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
