// The epilogue of kernels that have few results a thread, and store them straight from registers.
#pragma once

#include "blocks/element.h"
#include "blocks/params.h"
#include "blocks/unroll.cuh"

namespace jaxgemm {

// A plain epilogue has one matrix, a constant alpha and no c.
template <bool kIsPlain = false>
class ElementEpilogue {
 public:
  __device__ ElementEpilogue(const EpilogueParams& params, uint32_t batch)
      : params_(params),
        outer_(params.outer(batch)),
        linear_(kIsPlain ? LinearCombination{params.alpha.constant, 0}
                         : params.combination(outer_)) {}

  // Finishes `kColumns` neighbouring sums in each of `kRows` rows that are 8 apart, as far as they
  // lie inside the result.
  template <int kRows, int kColumns>
  __device__ void store(uint32_t row, uint32_t column, const float* sums) const {
    const auto for_each_inside = [&](auto body) {
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        const uint32_t down = i / kColumns * 8, right = i % kColumns;
        if (row + down < params_.m() && column + right < params_.n()) body(i, down, right);
      }
    };
    float values[kRows * kColumns];
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i) values[i] = linear_.scale(sums[i]);
    const AddendParams& c = params_.c;
    if (linear_.reads(c.tensor)) {
      for_each_inside([&](int i, uint32_t down, uint32_t right) {
        const int64_t index = c.outer.offset(outer_) + (row + down) * c.row_stride +
                              (column + right) * c.column_stride;
        values[i] = linear_.add(values[i], load_element(c.tensor.address, c.tensor.dtype, index));
      });
    }
    const uintptr_t top = params_.d.row(outer_, row);
    with_constant<0, kResultTypes>(static_cast<int>(params_.d_type), [&](auto type) {
      for_each_inside([&](int i, uint32_t down, uint32_t right) {
        store_element(top + down * params_.d.pitch, DType(int{type}), int64_t{column} + right,
                      values[i]);
      });
    });
  }

 private:
  const EpilogueParams& params_;
  OuterIndex outer_;
  LinearCombination linear_;
};

}  // namespace jaxgemm
