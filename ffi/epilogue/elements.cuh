// The fragments of kernels that store straight from registers: pairs of neighbours in a row, and a
// run of them. What lies outside the result is neither read nor stored.
#pragma once

#include "device/element.h"
#include "device/unroll.cuh"
#include "epilogue/epilogue.h"
#include "ptx/memory.cuh"
#include "ptx/pair.cuh"

namespace jaxgemm {

// Calls `body(type)` with a constant. An int32 result moves as f32 does.
template <class Value = float, class Body>
__device__ __forceinline__ void with_result_type(DType type, Body body) {
  if constexpr (std::is_same_v<Value, float>) {
    with_constant<0, kResultTypes>(static_cast<int>(type), body);
  } else {
    body(Constant<static_cast<int>(DType::kF32)>{});
  }
}

// Rounds two neighbours and stores those that are live. `at_once` takes both if the first is.
template <DType kType>
__device__ __forceinline__ void store_pair(uintptr_t to, float2 values, bool at_once, bool first,
                                           bool second) {
  if constexpr (kType == DType::kF32) {
    if (at_once) return ptx::store_global_if(first, to, values);
    ptx::store_global_if(first, to, __float_as_uint(values.x));
    ptx::store_global_if(second, to + 4, __float_as_uint(values.y));
  } else {
    const uint32_t word = ptx::round_pair<kType>(values.x, values.y);
    if (at_once) return ptx::store_global_if(first, to, word);
    ptx::store_global_if(first, to, static_cast<uint16_t>(word));
    ptx::store_global_if(second, to + 2, static_cast<uint16_t>(word >> 16));
  }
}

// The first element of a pair, in an even column.
struct PairPosition {
  uint32_t row, column;
};

// Pair p lies `offset(p)` from the corner. Rows from `rows_end` on count as outside.
template <class Value, int kPairs, class Offset>
class Pairs : public Fragment<Value> {
 public:
  using Values = Value[2 * kPairs];

  __device__ Pairs(const EpilogueParams& params, const OuterIndex& outer, PairPosition corner,
                   Offset offset, Values& values, uint32_t member = 0, uint32_t rows_end = ~0u)
      : params_(params),
        outer_(outer),
        corner_(corner),
        offset_(offset),
        rows_(min_of(params.m(), rows_end) - corner.row),
        columns_(params.n() - corner.column),
        values_(values),
        member_(member) {}

  __device__ uint32_t member() const { return member_; }

  template <class Change>
  __device__ __forceinline__ void transform(Change change) {
#pragma unroll
    for (Value& value : values_) value = change(value);
  }

  template <class Change>
  __device__ __forceinline__ void combine(const ElementOperand& operand, Change change) {
    const int64_t corner = operand.index(outer_, corner_.row, corner_.column);
    with_result_type<Value>(operand.tensor.dtype, [&](auto type) {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        const PairPosition at = offset_(i / 2);
        const int64_t index = corner + operand.index({}, at.row, at.column + i % 2);
        const float element =
            inside(i) ? load_element(operand.tensor.address, DType(int{type}), index) : 0;
        values_[i] = change(values_[i], same_bits<Value>(element));
      }
    });
  }

  __device__ __forceinline__ void store(bool saving) const {
    with_result_type<Value>(params_.d_type,
                            [&](auto type) { store_pairs<DType(int{type})>(saving); });
  }

 protected:
  __device__ float bits(int i) const { return same_bits<float>(values_[i]); }

  __device__ bool inside(int element) const {
    const PairPosition at = offset_(element / 2);
    return static_cast<int>(at.row) < rows_ && static_cast<int>(at.column + element % 2) < columns_;
  }

  __device__ uintptr_t corner_address(DType type, bool saving) const {
    return params_.d.row(outer_, corner_.row) + uintptr_t{corner_.column} * bytes_of(type) +
           (saving ? params_.output_offsets[1 + member_] : 0);
  }

  template <DType kType>
  __device__ __forceinline__ void store_pairs(bool saving) const {
    const bool at_once = params_.d_alignment >= 2 * bytes_of(kType);
    const uintptr_t corner = corner_address(kType, saving), pitch = params_.d.pitch;
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      store_pair<kType>(corner + offset_(p).row * pitch + offset_(p).column * bytes_of(kType),
                        {bits(2 * p), bits(2 * p + 1)}, at_once, inside(2 * p), inside(2 * p + 1));
    }
  }

  const EpilogueParams& params_;
  OuterIndex outer_;
  PairPosition corner_;
  Offset offset_;
  int rows_, columns_;  // of the result, from the corner on
  Values& values_;
  uint32_t member_;
};

struct AlongRow {
  __device__ PairPosition operator()(uint32_t pair) const { return {0, 2 * pair}; }
};

inline constexpr int kAnyResult = -1;

// It starts at a multiple of its length, 4 or 8, and leaves in whole vectors where it can. With a
// kAlignedType, the result has that type and is aligned for them, so its store has no branch.
template <class Value, int kRun, int kAlignedType = kAnyResult>
class Run : public Pairs<Value, kRun / 2, AlongRow> {
 public:
  __device__ Run(const EpilogueParams& params, const OuterIndex& outer, PairPosition start,
                 Value (&values)[kRun], uint32_t member = 0)
      : Pairs<Value, kRun / 2, AlongRow>(params, outer, start, {}, values, member) {}

  __device__ __forceinline__ void store(bool saving) const {
    if constexpr (kAlignedType != kAnyResult) {
      store_vectors<DType(kAlignedType)>(saving);
    } else {
      with_result_type<Value>(this->params_.d_type, [&](auto type) JAXGEMM_INLINE {
        constexpr DType kType = DType(int{type});
        if constexpr (kRun * bytes_of(kType) >= kVectorBytes) {
          if (this->params_.d_alignment == kVectorBytes) return store_vectors<kType>(saving);
        }
        this->template store_pairs<kType>(saving);
      });
    }
  }

 private:
  template <DType kType>
  __device__ __forceinline__ void store_vectors(bool saving) const {
    constexpr int kInVector = kVectorBytes / bytes_of(kType);
    const uintptr_t to = this->corner_address(kType, saving);
#pragma unroll
    for (int first = 0; first < kRun; first += kInVector) {
      const auto word = [&](int i) {
        if constexpr (kType == DType::kF32) {
          return __float_as_uint(this->bits(first + i));
        } else {
          return ptx::round_pair<kType>(this->bits(first + 2 * i), this->bits(first + 2 * i + 1));
        }
      };
      ptx::store_global_if(this->inside(first), to + first * bytes_of(kType),
                           uint4{word(0), word(1), word(2), word(3)});
    }
  }
};

// The bits of integer sums are signed.
template <class From, class To, int kRun>
__device__ __forceinline__ void convert(const From (&from)[kRun], To (&to)[kRun]) {
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    to[i] = static_cast<std::conditional_t<Fragment<From>::kHasFloats, float, int32_t>>(from[i]);
}

// Sums of integers stay so for an int32 result, and otherwise go on in f32.
template <EpilogueLevel kLevel, class Value, int kRun>
__device__ __forceinline__ void finish_run(const EpilogueParams& params, const OuterIndex& outer,
                                           Coefficients coefficients, PairPosition start,
                                           Value (&values)[kRun], uint32_t member = 0) {
  if constexpr (!Fragment<Value>::kHasFloats) {
    if (params.d_type != DType::kI32) {
      float floats[kRun];
      convert(values, floats);
      return finish_run<kLevel>(params, outer, coefficients, start, floats, member);
    }
  }
  Run<Value, kRun> run(params, outer, start, values, member);
  params.run<kLevel>(run, coefficients);
}

}  // namespace jaxgemm
