#include "problem/problem_types.h"

#include <cmath>

#include "core/text.h"

namespace jaxgemm {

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

}  // namespace jaxgemm
