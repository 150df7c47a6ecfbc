// The plain kernels: each element on its own, for any type, layout and alignment.
// They compile for the host too, where tests without a GPU run them.
#pragma once

#include "device/element.h"
#include "epilogue/epilogue.h"
#include "passes/quantize.h"

namespace jaxgemm {

// What a narrow operand's codes stand for, by the formats' definitions. Only the reference kernel
// uses this, so it checks the bit tricks of the others.
template <int kExponentBits, int kMantissaBits>
JAXGEMM_HOST_DEVICE float small_float_value(int bits) {
  constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  const int mantissa = bits % (1 << kMantissaBits);
  const int exponent = (bits >> kMantissaBits) % (1 << kExponentBits);
  const float magnitude = ldexpf(exponent > 0 ? mantissa + (1 << kMantissaBits) : mantissa,
                                 (exponent > 0 ? exponent : 1) - kBias - kMantissaBits);
  return bits >> (kExponentBits + kMantissaBits) ? -magnitude : magnitude;
}

JAXGEMM_HOST_DEVICE float code_value(DType type, int bits) {
  const int magnitude = bits & 0x7F;
  switch (type) {
    case DType::kI8:
      return static_cast<int8_t>(bits);
    case DType::kI4:
      return bits < 8 ? bits : bits - 16;
    case DType::kE2M1:
      return small_float_value<2, 1>(bits);
    case DType::kE4M3:
      return magnitude == 0x7F ? NAN : small_float_value<4, 3>(bits);
    case DType::kE5M2:
      if (magnitude > 0x7C) return NAN;
      return small_float_value<5, 2>(bits) * (magnitude == 0x7C ? INFINITY : 1);
    default:
      return bits;
  }
}

// `half` says which of a packed byte's codes is meant.
JAXGEMM_HOST_DEVICE float load_code(const Tensor& codes, int64_t index, int half) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes.address);
  if (!is_4_bit(codes.dtype)) return code_value(codes.dtype, bytes[index]);
  if (!codes.packed) half = index % 2, index /= 2;
  return code_value(codes.dtype, bytes[index] >> 4 * half & 15);
}

JAXGEMM_HOST_DEVICE float load_zero(const Tensor& zero, int64_t index) {
  if (zero.dtype == DType::kI32) return reinterpret_cast<const int32_t*>(zero.address)[index];
  return is_code(zero.dtype) ? load_code(zero, index, 0)
                             : load_element(zero.address, zero.dtype, index);
}

class ReferenceProduct {
 public:
  explicit ReferenceProduct(const MatrixView& view)
      : epilogue_(view),
        scales_the_sum_(view.scales_the_sum()),
        multiplies_bytes_(multiplies_bytes(view.tensors)),
        has_block_scales_(view.has_block_scales()),
        elements_(view.m.size * view.n.size * extent(view.batch)),
        outer_k_extent_(extent(view.outer_k)) {
    // A narrow operand always takes b's place.
    const bool swaps = narrow_role(view.tensors) == kA;
    const auto oriented = [&](Axis axis) {
      if (swaps) std::swap(axis.stride[kA], axis.stride[kB]);
      return axis;
    };
    std::ranges::copy(view.tensors, tensors_);
    if (swaps) std::swap(tensors_[kA], tensors_[kB]);
    k_ = oriented(view.k);
    stack_ = oriented(view.stack);
    for (const Axis& axis : {view.n, view.m}) {
      if (axis.size != 1) result_axes_[result_rank_++] = oriented(axis);
    }
    for (const Axis& axis : view.batch) result_axes_[result_rank_++] = oriented(axis);
    for (const Axis& axis : view.outer_k) outer_k_[outer_k_rank_++] = oriented(axis);
  }

  JAXGEMM_HOST_DEVICE int64_t elements() const { return elements_; }

  JAXGEMM_HOST_DEVICE void compute(int64_t element) const {
    Position origin = Position{}
                          .moved(stack_, epilogue_.outer.layer())
                          .moved(result_axes_, result_rank_, element);
    if (tensors_[kD].dtype == DType::kI32) return finish(origin, contract_integers(origin));
    float sums[2] = {};
    for (; origin.member <= epilogue_.is_gated(); ++origin.member)
      (origin.member ? sums[1] : sums[0]) = scaled_sum(origin);
    finish(origin, sums[0], sums[1]);
  }

 private:
  // An element of each tensor.
  struct Position {
    int64_t at[kRoleCount] = {};
    int half = 0;    // of b's packed byte
    int member = 0;  // 1 for up

    JAXGEMM_HOST_DEVICE Position moved(const Axis& axis, uint32_t index) const {
      Position to = *this;
      const int64_t block = axis.block == 1 ? index : index / static_cast<uint32_t>(axis.block);
      for (int role = 0; role < kRoleCount; ++role) {
        const int64_t own = role == kB && axis.packed ? packed_byte(index) : index;
        to.at[role] += (role >= kScale ? block : own) * axis.stride[role];
      }
      if (axis.packed) to.half = packed_half(index);
      return to;
    }

    JAXGEMM_HOST_DEVICE Position moved(const Axis* axes, int rank, int64_t index) const {
      Position to = *this;
      for (int i = 0; i < rank; index /= axes[i++].size)
        to = to.moved(axes[i], index % axes[i].size);
      return to;
    }
  };

  // Short runs are summed apart, which keeps the rounding error of a deep K small.
  static constexpr int64_t kRunLength = 64;

  JAXGEMM_HOST_DEVICE Tensor member(Role role, const Position& position) const {
    Tensor tensor = tensors_[role];
    tensor.address = tensors_[role].address_of(position.member);
    return tensor;
  }

  template <class Value>
  struct Element : Fragment<Value> {
    static constexpr bool kHoldsUp = true;

    const TwinnedTensor* tensors;
    const Position& position;
    Value sum, up;

    JAXGEMM_HOST_DEVICE void transform(auto change) { sum = change(sum); }

    JAXGEMM_HOST_DEVICE void combine(const ElementOperand& operand, auto change) {
      int64_t index = 0;  // an array that is indexed at run time would leave the registers
      for (int role = 0; role < kRoleCount; ++role)
        index |= role == operand.role ? position.at[role] : 0;
      const float element = load_element(operand.tensor.address, moved_as(operand.tensor), index);
      sum = change(sum, same_bits<Value>(element));
    }

    // Against codes the gate is rounded, as the kernels must round it.
    JAXGEMM_HOST_DEVICE void multiply_by_up() {
      if constexpr (Element::kHasFloats)
        sum = (is_code(tensors[kB].dtype) ? rounded(tensors[kD].dtype, sum) : sum) * up;
    }

    JAXGEMM_HOST_DEVICE void store(bool saving) const {
      const TwinnedTensor& d = tensors[kD];
      store_element(d.address_of(saving), moved_as(d), position.at[kD], same_bits<float>(sum));
      if (saving && d.twins.count > 1)
        store_element(d.address_of(2), moved_as(d), position.at[kD], same_bits<float>(up));
    }

    static JAXGEMM_HOST_DEVICE DType moved_as(const Tensor& tensor) {
      return Element::kHasFloats ? tensor.dtype : DType::kF32;
    }
  };

  template <class Value>
  JAXGEMM_HOST_DEVICE void finish(const Position& origin, Value sum, Value up = 0) const {
    Element<Value> element{{}, tensors_, origin, sum, up};
    epilogue_.run<EpilogueLevel::kFinishing>(
        element, {epilogue_.alpha.at(origin.at[kAlpha]), epilogue_.beta.at(origin.at[kBeta])});
  }

  JAXGEMM_HOST_DEVICE float scaled_sum(const Position& origin) const {
    const bool sums_integers =
        multiplies_bytes_ && is_8_bit_integer(tensors_[kA].dtype) && !has_block_scales_;
    float sum = sums_integers ? static_cast<int32_t>(contract_integers(origin)) : contract(origin);
    if (scales_the_sum_) sum *= scale(origin);
    if (multiplies_bytes_ && !has_block_scales_) sum *= operand_scales(origin);
    return sum;
  }

  JAXGEMM_HOST_DEVICE float scale(const Position& position) const {
    return load_scale(tensors_[kScale].address_of(position.member), tensors_[kScale].dtype,
                      position.at[kScale]);
  }

  JAXGEMM_HOST_DEVICE float operand_scales(const Position& position) const {
    const auto of = [&](Role role) {
      const Tensor& scale = tensors_[role];
      return scale.present ? load_element(scale.address, scale.dtype, position.at[role]) : 1;
    };
    return of(kAScale) * of(kBScale);
  }

  JAXGEMM_HOST_DEVICE float product_of_codes(const Position& term) const {
    return load_code(tensors_[kA], term.at[kA], 0) * load_code(tensors_[kB], term.at[kB], 0);
  }

  JAXGEMM_HOST_DEVICE float b_value(const Position& position) const {
    const Tensor b = member(kB, position), zero = member(kZero, position);
    if (!is_code(b.dtype)) return load_element(b.address, b.dtype, position.at[kB]);
    float value = load_code(b, position.at[kB], position.half);
    if (zero.present) value -= load_zero(zero, position.at[kZero]);
    if (tensors_[kScale].present && !scales_the_sum_) value *= scale(position);
    return rounded(tensors_[kA].dtype, value);
  }

  JAXGEMM_HOST_DEVICE float contract(const Position& origin) const {
    const Tensor& a = tensors_[kA];
    float sum = 0;
    for (int64_t outer = 0; outer < outer_k_extent_; ++outer) {
      const Position start = origin.moved(outer_k_, outer_k_rank_, outer);
      for (int64_t first = 0; first < k_.size; first += kRunLength) {
        const uint32_t end = min_of(first + kRunLength, k_.size);
        float run = 0;
        for (uint32_t k = first; k < end; ++k) {
          const Position term = start.moved(k_, k);
          run =
              multiplies_bytes_
                  ? fmaf(product_of_codes(term), has_block_scales_ ? operand_scales(term) : 1, run)
                  : fmaf(load_element(a.address, a.dtype, term.at[kA]), b_value(term), run);
        }
        sum += run;
      }
    }
    return sum;
  }

  JAXGEMM_HOST_DEVICE uint32_t contract_integers(const Position& origin) const {
    uint32_t sum = 0;
    for (int64_t outer = 0; outer < outer_k_extent_; ++outer) {
      const Position start = origin.moved(outer_k_, outer_k_rank_, outer);
      for (uint32_t k = 0; k < k_.size; ++k)
        sum += static_cast<int32_t>(product_of_codes(start.moved(k_, k)));
    }
    return sum;
  }

  TwinnedTensor tensors_[kRoleCount];
  EpilogueParams epilogue_;  // but for its strides, which do not reach every axis
  bool scales_the_sum_, multiplies_bytes_, has_block_scales_;
  int64_t elements_, outer_k_extent_;
  int result_rank_ = 0, outer_k_rank_ = 0;
  Axis k_, stack_, outer_k_[kMaxAxes], result_axes_[kMaxAxes];
};

// The plain way to quantize: each block on its own.
class ReferenceQuantization {
 public:
  explicit ReferenceQuantization(const Quantization& problem)
      : problem_(problem),
        down_(ceil_div<int64_t>(problem.rows, problem.block_rows)),
        across_(ceil_div<int64_t>(problem.columns, problem.block_columns)) {}

  // Of the scales.
  JAXGEMM_HOST_DEVICE int64_t elements() const { return problem_.matrices * down_ * across_; }

  // That scale, and the codes under it.
  JAXGEMM_HOST_DEVICE void compute(int64_t block) const {
    const Quantization& p = problem_;
    float largest = 0;
    for_each_element(block, [&](float x, uint8_t&) {
      if (std::isnan(x) || (std::isfinite(x) && fabsf(x) > largest)) largest = fabsf(x);
    });
    const Fp8Scale scale = p.rounding.scale(largest);
    for_each_element(block, [&](float x, uint8_t& code) {
      code = fp8_pair(p.rounding.code_type, scale.steps(x), 0) & scale.code_mask();
    });
    reinterpret_cast<float*>(p.scales)[block] = scale.value;
  }

 private:
  JAXGEMM_HOST_DEVICE void for_each_element(int64_t block, auto body) const {
    const Quantization& p = problem_;
    const int64_t band = block / across_, matrix = band / down_;
    const int64_t top = band % down_ * p.block_rows, left = block % across_ * p.block_columns;
    for (int64_t row = top; row < min_of(top + p.block_rows, p.rows); ++row) {
      for (int64_t column = left; column < min_of(left + p.block_columns, p.columns); ++column) {
        const int64_t index = (matrix * p.rows + row) * p.columns + column;
        body(load_element(p.x, p.dtype, index), reinterpret_cast<uint8_t*>(p.codes)[index]);
      }
    }
  }

  Quantization problem_;
  int64_t down_, across_;  // a matrix, in blocks
};

// For any GPU. They throw CudaError.
void launch_reference_quantize(const Quantization& problem, cudaStream_t stream);
void load_reference_quantize();

}  // namespace jaxgemm
