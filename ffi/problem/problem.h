// A product d = activation(alpha * a . b + beta * c + bias), as strided axes over real addresses.
// A gated one is d = activation(a . b) * (a . up), where up is the twin of b.
// One of a and b may be narrow, and then stands for (code - zero) * scale.
// Or both are 8-bit, and stand for a * a_scale and b * b_scale.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/activation.h"
#include "core/dtype.h"
#include "problem/grouping.h"

namespace jaxgemm {

// Those from kScale on have one element for each block.
enum Role {
  kA,
  kB,
  kC,
  kD,
  kAlpha,
  kBeta,
  kBias,
  kDScale,
  kIndex,
  kScale,
  kZero,
  kAScale,
  kBScale,
  kRoleCount
};

inline constexpr Role kBlockRoles[] = {kScale, kZero, kAScale, kBScale};

struct RoleTraits {
  Role role;
  std::string_view key;  // in a call's attributes, and as a keyword of the extension
  bool is_required = false;
  bool may_be_stacked = true;
  bool follows_b = false;  // up has one too
  // An op of the epilogue reads it for each element of the result, in any of the result's types.
  bool is_elementwise = false;
  bool takes_int32 = true;
};

// A call's operands come in this order. The decoder, the extension's functions and the cache of
// plans know the roles only from here.
inline constexpr RoleTraits kRoles[kRoleCount] = {
    {.role = kA, .key = "a", .is_required = true},
    {.role = kB, .key = "b", .is_required = true, .follows_b = true},
    {.role = kC, .key = "c", .is_elementwise = true},
    {.role = kD, .key = "d", .is_required = true},
    {.role = kAlpha, .key = "alpha", .may_be_stacked = false},
    {.role = kBeta, .key = "beta", .may_be_stacked = false},
    {.role = kBias, .key = "bias", .is_elementwise = true},
    {.role = kDScale, .key = "d_scale", .is_elementwise = true, .takes_int32 = false},
    {.role = kIndex, .key = "index", .may_be_stacked = false},
    {.role = kScale, .key = "scale", .follows_b = true},
    {.role = kZero, .key = "zero", .follows_b = true},
    {.role = kAScale, .key = "a_scale"},
    {.role = kBScale, .key = "b_scale"},
};

static_assert(std::ranges::all_of(kRoles, [](const RoleTraits& traits) {
  return &traits == &kRoles[traits.role];
}));

// In messages.
constexpr std::string_view name_of(Role role) {
  return role == kD ? "the result" : kRoles[role].key;
}

// How many a tensor has, if it is present. See Twins.
constexpr int twins_of(Role role, bool gated, bool saves) {
  return role == kD ? saves * (1 + gated) : gated && kRoles[role].follows_b;
}

// Tile coordinates are 32-bit.
inline constexpr int64_t kMaxDimension = (int64_t{1} << 31) - 1;
// For the result's axes, and again for the contracted ones, once neighbours are merged.
inline constexpr int kMaxAxes = 32;

// Of an axis along which inputs are stacked. The index, a scalar on the device, picks their layer.
inline constexpr int64_t kStackLabel = -1;

struct Tensor {
  uintptr_t address = 0;
  DType dtype = DType::kF32;
  bool present = false;
  bool packed = false;  // its elements are then bytes, with two codes of `dtype` in each

  JAXGEMM_HOST_DEVICE int element_bits() const { return packed ? 8 : bits_of(dtype); }
};

// Further buffers with a tensor's type and strides. Those of b, its scale and its zero belong to
// up. Those of d receive what a backward pass needs: the activation's argument, then a . up.
struct Twins {
  int count = 0;
  uintptr_t addresses[2] = {};
};

struct TwinnedTensor : Tensor {
  Twins twins;

  // Of the tensor itself for 0, and of a twin after that.
  JAXGEMM_HOST_DEVICE uintptr_t address_of(int member) const {
    return member == 0 ? address : twins.addresses[member - 1];
  }
  int64_t distance_to(int member) const {
    return member <= twins.count ? address_of(member) - address : 0;
  }
  // As misaligned as the worst of them.
  uintptr_t address_bits() const { return address | twins.addresses[0] | twins.addresses[1]; }
  // Lays them out `distance` apart.
  void move_to(uintptr_t first, int64_t distance = 0) {
    address = first;
    for (int i = 0; i < twins.count; ++i) twins.addresses[i] = first + (i + 1) * distance;
  }
};

struct Axis {
  int64_t size = 1;
  int64_t stride[kRoleCount] = {};  // in elements; 0 where a tensor is broadcast or absent
  int64_t block = 1;                // neighbours that share a scale and a zero
  bool packed = false;              // the packed tensor's codes share bytes along it

  bool has_scales() const {
    return std::ranges::any_of(kBlockRoles, [&](Role role) { return stride[role] != 0; });
  }
  // How many elements the tensor in `role` has along it.
  int64_t length(Role role, const Tensor& tensor) const {
    if (role >= kScale) return ceil_div(size, block);
    return packed && tensor.packed ? packed_length(size) : size;
  }
};

using Tensors = std::array<TwinnedTensor, kRoleCount>;

// Two 8-bit integers or two fp8. Neither then counts as narrow.
inline bool multiplies_bytes(const Tensors& tensors) {
  const DType a = tensors[kA].dtype, b = tensors[kB].dtype;
  return (is_8_bit_integer(a) && is_8_bit_integer(b)) || (is_fp8(a) && is_fp8(b));
}

inline bool has_operand_scales(const Tensors& tensors) {
  return tensors[kAScale].present || tensors[kBScale].present;
}

// Such a product is summed in int32 to the end, so any order gives the same bits.
inline bool multiplies_integers(const Tensors& tensors) {
  return multiplies_bytes(tensors) && is_8_bit_integer(tensors[kA].dtype) &&
         !has_operand_scales(tensors);
}

inline std::optional<Role> narrow_role(const Tensors& tensors) {
  if (multiplies_bytes(tensors)) return std::nullopt;
  for (Role role : {kA, kB}) {
    if (is_code(tensors[role].dtype)) return role;
  }
  return std::nullopt;
}

constexpr Role other_operand(Role role) { return role == kA ? kB : kA; }
constexpr Role scale_of(Role operand) { return operand == kA ? kAScale : kBScale; }

// All of a product but its axes, which a Problem and a MatrixView arrange differently.
struct ProductTerms {
  Tensors tensors;
  double alpha = 1, beta = 0;  // stand in for absent tensors
  Activation activation = Activation::kNone;
  Precision precision = Precision::kFull;
  Axis stack{};         // of which one layer is read
  Grouping grouping{};  // the groups' matrices are then the one batch axis
};

struct Problem : ProductTerms {
  // No axis has size 1. Only a varies along m, only b along n, each with its scales if it has any.
  std::vector<Axis> batch{}, m{}, n{}, k{};

  // The name of alpha or of an elementwise operand, if it has any.
  std::string_view first_linear_op() const;
};

int64_t extent(std::span<const Axis> axes);

// A dense row-major buffer with a label on each dimension. A label below the result's rank names
// that axis of the result, and a larger one a contracted axis.
struct LabelledBuffer {
  DType dtype;
  uintptr_t address;
  std::span<const int64_t> shape, labels;
  Twins twins = {};
};

using LabelledBuffers = std::array<std::optional<LabelledBuffer>, kRoleCount>;

// What the narrow operand's buffer does not say of it.
struct Encoding {
  std::span<const int64_t> blocks;  // by label; 1 past its end
  int64_t packed_label = -1;
  std::string_view packed_type;
};

// Merges axes that are contiguous in every tensor, which folds a mapped axis into m or n.
// The result's own labels are not read. Throws std::invalid_argument if the buffers do not fit.
Problem make_problem(const LabelledBuffers& buffers, double alpha, double beta,
                     const Encoding& encoding, Activation activation, Precision precision);

// As the handler's attributes give it. Both throw std::invalid_argument.
Grouping make_grouping(std::string_view ragged, int64_t batch, int64_t all_groups, int64_t groups,
                       uintptr_t sizes, uintptr_t offsets);

// `problem` once for each group. jaxgemm/_native.pyi has the forms that it may take.
Problem grouped_problem(Problem problem, Grouping grouping);

}  // namespace jaxgemm
