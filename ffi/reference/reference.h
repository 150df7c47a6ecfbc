// The plain kernel: each element on its own, for any type, layout and alignment.
// It compiles for the host too, where tests without a GPU run it.
#pragma once

#include <algorithm>

#include "device/layer.h"
#include "epilogue/activate.h"
#include "epilogue/linear_combination.h"
#include "problem/matrix_view.h"
#include "reference/codes.h"

namespace jaxgemm {

class ReferenceProduct {
 public:
  explicit ReferenceProduct(const MatrixView& view)
      : alpha_(Coefficient::of(view, kAlpha)),
        beta_(Coefficient::of(view, kBeta)),
        layer_(Layer::of(view)),
        activation_(view.activation),
        gated_(view.gated),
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
    Position origin = Position{}.moved(stack_, layer_()).moved(result_axes_, result_rank_, element);
    if (tensors_[kD].dtype == DType::kI32) return compute_integer(origin);
    float result = 1;
    for (; origin.member <= gated_; ++origin.member) {
      float value[] = {combination(origin)};
      if (origin.member == 0) activate(activation_, value);
      // As the mixed-input kernels must.
      const bool rounds = gated_ && origin.member == 0 && is_code(tensors_[kB].dtype);
      result *= rounds ? rounded(tensors_[kD].dtype, value[0]) : value[0];
    }
    store_element(tensors_[kD].address, tensors_[kD].dtype, origin.at[kD], result);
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

  // The activation's argument, or up. It is saved if the result has twins.
  JAXGEMM_HOST_DEVICE float combination(const Position& origin) const {
    const int64_t* at = origin.at;
    const LinearCombination linear{alpha_.at(at[kAlpha]), beta_.at(at[kBeta])};
    const auto term = [&](Role role) {
      return load_element(tensors_[role].address, tensors_[role].dtype, at[role]);
    };
    const bool sums_integers =
        multiplies_bytes_ && is_8_bit_integer(tensors_[kA].dtype) && !has_block_scales_;
    float value =
        sums_integers ? static_cast<int32_t>(contract_integers(origin)) : contract(origin);
    if (scales_the_sum_) value *= scale(origin);
    if (multiplies_bytes_ && !has_block_scales_) value *= operand_scales(origin);
    value = linear.scale(value);
    if (tensors_[kBias].present) value = add_multiple(value, 1, term(kBias));
    if (linear.reads(tensors_[kC])) value = add_multiple(value, linear.beta, term(kC));
    const TwinnedTensor& d = tensors_[kD];
    if (d.twins.count > 0) store_element(d.address_of(1 + origin.member), d.dtype, at[kD], value);
    return value;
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

  template <class T>
  JAXGEMM_HOST_DEVICE T& integer(Role role, const Position& position) const {
    return reinterpret_cast<T*>(tensors_[role].address)[position.at[role]];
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

  JAXGEMM_HOST_DEVICE void compute_integer(const Position& origin) const {
    const IntegerCombination linear{alpha_.bits_at(origin.at[kAlpha]),
                                    beta_.bits_at(origin.at[kBeta])};
    const auto term = [&](Role role) {
      return tensors_[role].present ? integer<uint32_t>(role, origin) : 0;
    };
    integer<int32_t>(kD, origin) =
        linear(contract_integers(origin), term(kBias), term(kC), activation_);
  }

  TwinnedTensor tensors_[kRoleCount];
  Coefficient alpha_, beta_;
  Layer layer_;
  Activation activation_;
  bool gated_, scales_the_sum_, multiplies_bytes_, has_block_scales_;
  int64_t elements_, outer_k_extent_;
  int result_rank_ = 0, outer_k_rank_ = 0;
  Axis k_, stack_, outer_k_[kMaxAxes], result_axes_[kMaxAxes];
};

}  // namespace jaxgemm
