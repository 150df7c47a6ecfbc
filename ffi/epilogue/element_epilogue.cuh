// The epilogue of kernels that store straight from registers, in pairs of neighbours along a row.
#pragma once

#include "device/element.h"
#include "device/params.h"
#include "device/unroll.cuh"
#include "epilogue/activate.h"
#include "epilogue/pair_access.cuh"

namespace jaxgemm {

// The first element of a pair, in an even column.
struct PairPosition {
  uint32_t row, column;
};

// A thread holds `kPairs` pairs, and `locate(p)` says where pair p lies. What lies outside the
// result is neither read nor stored. A plain epilogue only scales.
template <int kPairs, class Locate, bool kIsPlain = false>
class ElementEpilogue {
 public:
  using Values = float[2 * kPairs];

  __device__ ElementEpilogue(const EpilogueParams& params, const OuterIndex& outer,
                             LinearCombination linear, Locate locate)
      : params_(params), outer_(outer), linear_(linear), locate_(locate) {}

  __device__ __forceinline__ void finish(Values& sums) const {
    combine(sums, 0);
    if (!kIsPlain) activate(params_.activation, sums);
    write(sums);
  }

  // Turns sums into the activation's argument, or with member 1 into up, and saves that if asked
  // to.
  __device__ __forceinline__ void combine(Values& sums, uint32_t member) const {
#pragma unroll
    for (float& sum : sums) sum = linear_.scale(sum);
    if constexpr (!kIsPlain) {
#pragma unroll 1
      for (int term = params_.bias.tensor.present ? 0 : 1;
           term < 1 + linear_.reads(params_.c.tensor); ++term) {
        add(sums, term == 0 ? params_.bias : params_.c, term == 0 ? 1 : linear_.beta);
      }
      if (params_.saves) write(sums, params_.output_offsets[1 + member]);
    }
  }

  // By what this thread has stored in the result.
  __device__ __forceinline__ void multiply_by_result(Values& values) const {
    with_type(params_.d_type, [&](auto type) {
      constexpr DType kType = DType(int{type});
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        values[i] *= inside(i) ? load_element(address<kType>(i / 2), kType, i % 2) : 0;
      }
    });
  }

  // To the result, or to an output that lies `offset` bytes from it.
  __device__ __forceinline__ void write(const Values& values, int64_t offset = 0) const {
    with_type(params_.d_type, [&](auto type) {
      constexpr DType kType = DType(int{type});
      const bool at_once = params_.d_alignment >= 2 * bytes_of(kType);
#pragma unroll
      for (int p = 0; p < kPairs; ++p) {
        store_pair<kType>(address<kType>(p) + offset, {values[2 * p], values[2 * p + 1]}, at_once,
                          inside(2 * p), inside(2 * p + 1));
      }
    });
  }

 private:
  template <class Body>
  static __device__ __forceinline__ void with_type(DType type, Body body) {
    with_constant<0, kResultTypes>(static_cast<int>(type), body);
  }

  __device__ bool inside(int element) const {
    const PairPosition at = locate_(element / 2);
    return at.row < params_.m() && at.column + element % 2 < params_.n();
  }

  template <DType kType>
  __device__ uintptr_t address(int pair) const {
    const PairPosition at = locate_(pair);
    return params_.d.row(outer_, at.row) + uintptr_t{at.column} * bytes_of(kType);
  }

  __device__ __forceinline__ void add(Values& values, const AddendParams& addend,
                                      float factor) const {
    with_type(addend.tensor.dtype, [&](auto type) {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        const PairPosition at = locate_(i / 2);
        const int64_t index = addend.index(outer_, at.row, at.column + i % 2);
        const float term =
            inside(i) ? load_element(addend.tensor.address, DType(int{type}), index) : 0;
        values[i] = add_multiple(values[i], factor, term);
      }
    });
  }

  const EpilogueParams& params_;
  OuterIndex outer_;
  LinearCombination linear_;
  Locate locate_;
};

}  // namespace jaxgemm
