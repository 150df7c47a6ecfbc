// The epilogue of a run of neighbours in a row, which leaves in whole vectors where it can.
#pragma once

#include "epilogue/element_epilogue.cuh"

namespace jaxgemm {

// A run starts at a multiple of its length, 4 or 8.
template <int kRun>
class RunEpilogue {
 public:
  __device__ RunEpilogue(const EpilogueParams& params, const OuterIndex& outer)
      : params_(params),
        outer_(outer),
        matrix_(params.d.row(outer, 0)),
        alpha_(params.alpha.bits_at(params.alpha_outer.offset(outer))),
        beta_(params.beta.bits_at(params.beta_outer.offset(outer))) {}

  // `member` is 1 for the sums of up. The activated gate waits for them in the result.
  __device__ __forceinline__ void finish(PairPosition at, float (&values)[kRun],
                                         uint32_t member) const {
    if (at.row >= params_.m()) return;
    const auto locate = [&](int pair) { return PairPosition{at.row, at.column + 2 * pair}; };
    const ElementEpilogue<kRun / 2, decltype(locate)> pairs(params_, outer_, linear(), locate);
    if (params_.only_scales) {
      for (float& value : values) value = linear().scale(value);
    } else {
      pairs.combine(values, member);
      if (params_.only_saves) return;
      if (member == 0) {
        activate(params_.activation, values);
      } else {
        pairs.multiply_by_result(values);
      }
    }
    if (kRun < 8 || params_.d_alignment < kVectorBytes) return pairs.write(values);
    with_result_type([&](auto type) JAXGEMM_INLINE { store_rounded(type, at, values); });
  }

  // Whether float sums need only alpha and whole vectors. They may then take finish_plainly, which
  // has no branch, inside with_result_type.
  __device__ bool is_plain() const {
    return params_.only_scales && params_.d_alignment == kVectorBytes;
  }

  template <class Body>
  __device__ __forceinline__ void with_result_type(Body body) const {
    with_constant<0, kResultTypes>(static_cast<int>(params_.d_type), body);
  }

  template <int kType>
  __device__ __forceinline__ void finish_plainly(Constant<kType> type, PairPosition at,
                                                 float (&values)[kRun]) const {
    for (float& value : values) value = linear().scale(value);
    store_rounded(type, at, values);
  }

  // An int32 result stays in integers, which wrap. Any other goes on in f32.
  __device__ __forceinline__ void finish(PairPosition at, uint32_t (&sums)[kRun],
                                         uint32_t member) const {
    if (params_.d_type != DType::kI32) {
      float values[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = static_cast<int32_t>(sums[i]);
      return finish(at, values, member);
    }
    if (at.row >= params_.m()) return;
    const IntegerCombination linear{alpha_, beta_};
    if (params_.only_scales) {
      for (uint32_t& sum : sums) sum *= alpha_;
    } else {
      for_constants<kRun>([&](auto i) JAXGEMM_INLINE {
        const auto term = [&](const AddendParams& addend) {
          return ptx::load_word_if(
              addend.tensor.present && at.column + i < params_.n(),
              addend.tensor.address + 4 * addend.index(outer_, at.row, at.column + i));
        };
        sums[i] = linear(sums[i], term(params_.bias), term(params_.c), params_.activation);
      });
    }
    if (params_.d_alignment == kVectorBytes) return store_vectors(at, sums);
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      ptx::store_global_if(at.column + i < params_.n(), address(at, 4) + 4 * i, sums[i]);
  }

 private:
  __device__ uintptr_t address(PairPosition at, int element_bytes) const {
    return matrix_ + at.row * params_.d.pitch + uintptr_t{at.column} * element_bytes;
  }

  __device__ LinearCombination linear() const {
    return {Coefficient::as_float(alpha_), Coefficient::as_float(beta_)};
  }

  template <int kTypeIndex>
  __device__ __forceinline__ void store_rounded(Constant<kTypeIndex>, PairPosition at,
                                                const float (&values)[kRun]) const {
    constexpr DType kType = DType(kTypeIndex);
    constexpr int kWords = kRun * bytes_of(kType) / 4;
    uint32_t words[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kType == DType::kF32) {
        words[i] = __float_as_uint(values[i]);
      } else {
        words[i] = ptx::round_pair<kType>(values[2 * i], values[2 * i + 1]);
      }
    }
    store_vectors(at, words);
  }

  template <int kWords>
  __device__ __forceinline__ void store_vectors(PairPosition at,
                                                const uint32_t (&words)[kWords]) const {
    const uintptr_t to = address(at, 4 * kWords / kRun);
#pragma unroll
    for (int i = 0; i + 4 <= kWords; i += 4) {
      ptx::store_global_if(at.row < params_.m() && at.column + i * kRun / kWords < params_.n(),
                           to + 4 * i, uint4{words[i], words[i + 1], words[i + 2], words[i + 3]});
    }
  }

  const EpilogueParams& params_;
  OuterIndex outer_;
  uintptr_t matrix_;
  uint32_t alpha_, beta_;
};

}  // namespace jaxgemm
