// The plain kernel: each element on its own, for any type, layout and alignment.
// It compiles for the host too, where tests without a GPU run it.
#pragma once

#include <algorithm>

#include "blocks/element.h"
#include "blocks/linear_combination.h"
#include "plan/matrix_view.h"

namespace jaxgemm {

class ReferenceProduct {
 public:
  explicit ReferenceProduct(const MatrixView& view)
      : a_(view.tensors[kA]),
        b_(view.tensors[kB]),
        c_(view.tensors[kC]),
        d_(view.tensors[kD]),
        alpha_(Coefficient::from(view.tensors[kAlpha], view.alpha)),
        beta_(Coefficient::from(view.tensors[kBeta], view.beta)),
        elements_(view.m.size * view.n.size * extent(view.batch)),
        outer_k_extent_(extent(view.outer_k)),
        k_(contracted(view.k)) {
    for (const Axis& axis : {view.n, view.m}) {
      if (axis.size != 1) result_axes_[result_rank_++] = axis;
    }
    for (const Axis& axis : view.batch) result_axes_[result_rank_++] = axis;
    for (const Axis& axis : view.outer_k) outer_k_[outer_k_rank_++] = contracted(axis);
  }

  JAXGEMM_HOST_DEVICE int64_t elements() const { return elements_; }

  JAXGEMM_HOST_DEVICE void compute(int64_t element) const {
    int64_t at[kRoleCount] = {};
    for (int i = 0; i < result_rank_; ++i) {
      const Axis& axis = result_axes_[i];
      for (int role = 0; role < kRoleCount; ++role) {
        at[role] += element % axis.size * axis.stride[role];
      }
      element /= axis.size;
    }
    const LinearCombination combine{alpha_.at(at[kAlpha]), beta_.at(at[kBeta])};
    float value = combine.scale(contract(at[kA], at[kB]));
    if (combine.reads(c_)) value = combine.add(value, load_element(c_.address, c_.dtype, at[kC]));
    store_element(d_.address, d_.dtype, at[kD], value);
  }

 private:
  struct ContractedAxis {
    int64_t size, a_stride, b_stride;
  };

  // Short runs are summed apart, which keeps the rounding error of a deep K small.
  static constexpr int64_t kRunLength = 64;

  static ContractedAxis contracted(const Axis& axis) {
    return {axis.size, axis.stride[kA], axis.stride[kB]};
  }

  JAXGEMM_HOST_DEVICE float contract(int64_t a_origin, int64_t b_origin) const {
    float sum = 0;
    for (int64_t outer = 0; outer < outer_k_extent_; ++outer) {
      int64_t a = a_origin, b = b_origin, rest = outer;
      for (int i = 0; i < outer_k_rank_; ++i) {
        a += rest % outer_k_[i].size * outer_k_[i].a_stride;
        b += rest % outer_k_[i].size * outer_k_[i].b_stride;
        rest /= outer_k_[i].size;
      }
      for (int64_t left = k_.size; left > 0; left -= kRunLength) {
        const int length = static_cast<int>(left < kRunLength ? left : kRunLength);
        float run = 0;
        for (int i = 0; i < length; ++i, a += k_.a_stride, b += k_.b_stride) {
          run = fmaf(load_element(a_.address, a_.dtype, a), load_element(b_.address, b_.dtype, b),
                     run);
        }
        sum += run;
      }
    }
    return sum;
  }

  Tensor a_, b_, c_, d_;
  Coefficient alpha_, beta_;
  int64_t elements_, outer_k_extent_;
  int result_rank_ = 0, outer_k_rank_ = 0;
  ContractedAxis k_, outer_k_[kMaxAxes] = {};
  Axis result_axes_[kMaxAxes];
};

}  // namespace jaxgemm
