// What an op of the epilogue works with: a fragment of the sums, its operands, and arithmetic that
// every kernel rounds the same way. Free of CUDA.
#pragma once

#include <cmath>
#include <type_traits>

#include "device/matrices.h"
#include "problem/matrix_view.h"

namespace jaxgemm {

// How much of the epilogue a product needs, or a kernel has. Each level holds those before it.
enum class EpilogueLevel : uint8_t {
  kBare,       // the sums are stored as they are
  kScaled,     // alpha
  kFused,      // all that the kernels of products have
  kFinishing,  // what only the finish pass and the reference have
};

// The sums that a thread holds, in one of several layouts. Beside what is here, it offers:
//   transform(f)         replaces each sum x by f(x); of a gated product's, only the gate's
//   combine(operand, f)  replaces it by f(x, the operand's element)
//   store(saving)        writes the result, or what a backward pass needs
// The value is float, or uint32_t for an int32 result, which wraps as XLA's does.
template <class SumType>
struct Fragment {
  using Value = SumType;

  static constexpr bool kHasFloats = std::is_same_v<Value, float>;
  // Whether its sums are so many that a branch around them pays.
  static constexpr bool kIsLarge = false;
  // Whether it offers combine_vector(operand, f). It then takes no vector in combine.
  static constexpr bool kReadsVectors = false;
  // Whether it has up's sums beside the gate's, and offers multiply_by_up().
  static constexpr bool kHoldsUp = false;

  // 1 where up has a turn of its own, after the gate's.
  JAXGEMM_HOST_DEVICE uint32_t member() const { return 0; }
};

// An operand with a value for each element of the result. It may have any strides, which are in
// elements, and any alignment.
struct ElementOperand {
  Tensor tensor;
  int64_t row_stride = 0, column_stride = 0;
  OuterStrides outer{};
  Role role{};
  bool is_vector = false;  // it is read as one, and varies along one side of a matrix at most
  bool is_first = false;   // of the vectors, or of the others. A tile sends for those two early.
  bool has_whole_rows = false;  // they are contiguous, and aligned to 16 bytes

  ElementOperand() = default;
  ElementOperand(const MatrixView& view, Role own, bool may_be_vector) : role(own) {
    if (!view.tensors[role].present) return;
    tensor = view.tensors[role];
    row_stride = view.m.stride[role], column_stride = view.n.stride[role];
    outer = outer_strides(view, role);
    is_vector = may_be_vector && (row_stride == 0 || column_stride == 0);
    has_whole_rows = column_stride == 1 && alignment_class(view, role, view.n) == kVectorBytes;
  }

  JAXGEMM_HOST_DEVICE int64_t index(const OuterIndex& matrix, uint32_t row, uint32_t column) const {
    return outer.offset(matrix) + row * row_stride + column * column_stride;
  }
};

// The bits of one matrix's alpha and beta, which have the type of its sums.
struct Coefficients {
  uint32_t alpha, beta;
};

template <class To, class From>
JAXGEMM_HOST_DEVICE To same_bits(From value) {
  return __builtin_bit_cast(To, value);
}

struct Multiply {
  JAXGEMM_HOST_DEVICE uint32_t operator()(uint32_t x, uint32_t y) const { return x * y; }
  JAXGEMM_HOST_DEVICE float operator()(float x, float y) const {
#ifdef __CUDA_ARCH__
    return __fmul_rn(x, y);  // which is never fused with a sum that follows
#else
    return x * y;
#endif
  }
};

template <class Value>
struct AddMultiple {
  Value factor;

  JAXGEMM_HOST_DEVICE Value operator()(Value x, Value y) const {
    if constexpr (std::is_same_v<Value, float>) {
      return fmaf(factor, y, x);
    } else {
      return x + factor * y;
    }
  }
};

}  // namespace jaxgemm
