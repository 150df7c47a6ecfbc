// What the host hands to each block of a kernel that wants K-major operands.
#pragma once

#include "passes/split_f32.h"
#include "sm90/params.h"

namespace jaxgemm {

// a_scale or b_scale. Strides are in bytes.
struct OperandScale {
  Tensor tensor;
  int64_t free_stride, k_stride;
  OuterStrides outer;
  FastDivmod block;  // along the operand's free axis
  uint32_t last;     // index on that axis

  JAXGEMM_HOST_DEVICE uintptr_t matrix(const OuterIndex& index) const {
    return tensor.address + outer.offset(index);
  }
  // Past the edge it repeats.
  JAXGEMM_HOST_DEVICE int64_t offset(uint32_t free) const {
    return block(min_of(free, last)).quotient * free_stride;
  }
};

enum class ScaleUse : uint8_t {
  kNone,
  kOnTheSum,
  // Block scales multiply each step's sum.
  kForEachPanel,
  kForEachColumn,
};

struct ScaleParams {
  OperandScale a, b;
  FastDivmod block_steps;
};

// Which of their two types 8-bit operands have.
struct TypePair {
  static constexpr int kCount = 4;
  int index;

  static TypePair of(DType a, DType b) {
    const auto is_second = [](DType type) { return type == DType::kU8 || type == DType::kE5M2; };
    return {2 * is_second(a) + is_second(b)};
  }
  JAXGEMM_HOST_DEVICE constexpr DType type(Role role, Arithmetic arithmetic) const {
    const bool is_second = role == kA ? index / 2 : index % 2;
    if (arithmetic == Arithmetic::kTf32) return DType::kF32;
    if (arithmetic == Arithmetic::kInt8) return is_second ? DType::kU8 : DType::kI8;
    return is_second ? DType::kE5M2 : DType::kE4M3;
  }
};

// All that decides which code a block runs. It lies together, as each line of parameters costs a
// short kernel a cache miss.
struct KMajorForm {
  TypePair types;
  int layout;   // twice a's Major, plus b's
  bool copies;  // its panels, without TMA
  ScaleUse scale_use;
};

struct KMajorParams : DenseParams {
  KMajorForm form;
  ScaleParams scales;
  SplitParams split;
  // The epilogue as it was asked for. If that is in int32, `epilogue` only stores its bits.
  EpilogueParams asked;
};

}  // namespace jaxgemm
