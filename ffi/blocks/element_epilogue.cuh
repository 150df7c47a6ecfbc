// The epilogue of kernels that have few results a thread, and store them straight from registers.
#pragma once

#include <type_traits>

#include "blocks/element.h"
#include "blocks/params.h"
#include "blocks/unroll.cuh"

namespace jaxgemm {

class ElementEpilogue {
 public:
  __device__ ElementEpilogue(const EpilogueParams& params, uint32_t batch)
      : params_(params), outer_(params.outer(batch)), linear_(params.combination(outer_)) {}

  // Finishes neighbouring sums of one row, as far as they lie inside the result.
  template <int kCount>
  __device__ void store(uint32_t row, uint32_t column, const float* sums) const {
    if (row >= params_.m()) return;
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = linear_.scale(sums[i]);
    const AddendParams& c = params_.c;
    if (linear_.reads(c.tensor)) {
      const int64_t first = c.outer.offset(outer_) + row * c.row_stride + column * c.column_stride;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (column + i >= params_.n()) break;
        values[i] = linear_.add(
            values[i], load_element(c.tensor.address, c.tensor.dtype, first + i * c.column_stride));
      }
    }
    const uintptr_t to = params_.d.row(outer_, row) + uintptr_t{column} * bytes_of(params_.d_type);
    with_constant<0, std::extent_v<decltype(kDTypes)>>(
        static_cast<int>(params_.d_type), [&](auto type) {
#pragma unroll
          for (int i = 0; i < kCount; ++i) {
            if (column + i < params_.n()) store_element(to, DType(int{type}), i, values[i]);
          }
        });
  }

 private:
  const EpilogueParams& params_;
  OuterIndex outer_;
  LinearCombination linear_;
};

}  // namespace jaxgemm
