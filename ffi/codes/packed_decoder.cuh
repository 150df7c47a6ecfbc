// The arithmetic that turns a word of packed codes into pairs of weights, for a thread's two rows.
//
// Both halves of the word hold those two rows, and each byte the codes 8 apart along K. So each of
// its four pairs is a mask away.
#pragma once

#include "codes/code_values.cuh"
#include "codes/params.h"
#include "device/thread_index.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// The last three are named for the type of the scale, and leave it to the mainloop.
struct PackedKind {
  enum { kOneTerm, kTwoTerms, kMicroscaled, kSumsInF16, kSumsInBF16, kSumsInF32, kKinds };
};

// Of the divisor, from the scales to the sums so far. It is settled before any are added to them.
template <DType kType>
struct Handover {
  bool is_due = false;

  __device__ __forceinline__ void settle(auto scale_sums) const {
    if (__builtin_expect(is_due, 0)) scale_sums(1 / IntegerCodes<kType>::kDivisor);
  }
};

template <DType kType>
class PackedDecoder : PackedKind {
 public:
  using Entry = PairEntry<kType>;

  __device__ PackedDecoder(DType code_type, DType zero_type)
      : low_flip_(uniform(Integers::flip(code_type))),
        high_flip_(uniform(Integers::flip(code_type, 4))),
        zero_flip_(uniform(Integers::flip(zero_type))) {
    const float offset = (1.0f * sign_bit(zero_type) - sign_bit(code_type)) / Integers::kDivisor;
    zero_offset_ = uniform(ptx::round_pair<kType>(offset, offset));
  }

  // Reads the bits of two scales and zeros, or leaves them be where there are none. `at(box,
  // bytes)` finds them in a box of such elements.
  template <int kKind, class Params, class At>
  static __device__ __forceinline__ void fetch(const Params& params, uint32_t scale_box,
                                               uint32_t zero_box, At at, uint2& scales,
                                               uint32_t& zeros) {
    if (kKind == kMicroscaled) {
      scales.x = ptx::load_shared<uint16_t>(at(scale_box, 1));
      return;
    }
    if (kKind == kSumsInF32 || (kKind == kTwoTerms && params.scales.type == DType::kF32)) {
      scales = ptx::load_shared<uint2>(at(scale_box, 4));
    } else if (kKind == kTwoTerms || params.scales.bytes > 0) {
      scales.x = ptx::load_shared<uint32_t>(at(scale_box, 2));
    }
    if (params.zeros.bytes > 0) zeros = ptx::load_shared<uint16_t>(at(zero_box, 1));
  }

  // Scales undo the divisor of bf16's codes, until the thread meets one of 2 or more, which might
  // overflow. Its sums carry the divisor from then on, until `finish`. `bits` are those of the
  // scales to come, together.
  template <int kKind, class ScaleSums>
  __device__ __forceinline__ void expect(uint2 bits, const ScaleBox& box, ScaleSums scale_sums) {
    if (__builtin_expect(meets_first_large<kKind>(bits, box), 0))
      scale_sums(1 / Integers::kDivisor), in_scales_ = Pair::power_of_two(0);
  }

  // The same with no branch, for a caller that has registers to widen before it settles.
  template <int kKind>
  __device__ __forceinline__ Handover<kType> expect(uint2 bits, const ScaleBox& box) {
    const bool is_due = meets_first_large<kKind>(bits, box);
    in_scales_ = is_due ? Pair::power_of_two(0) : in_scales_;
    return {is_due};
  }

  template <class ScaleSums>
  __device__ __forceinline__ void finish(ScaleSums scale_sums) {
    if (__builtin_expect(in_scales_ != Integers::kDivisors, 0)) scale_sums(Integers::kDivisor);
    in_scales_ = Integers::kDivisors;
  }

  template <int kKind>
  __device__ Entry make_entry(uint2 bits, uint32_t zeros, const ScaleBox& box) const {
    if constexpr (kKind == kMicroscaled) return {e8m0_values(spread_bytes(bits.x))};
    Entry entry{bits.x};
    if constexpr (!kIsF16 && kKind == kOneTerm) entry.scale = Pair::mul(bits.x, in_scales_);
    if constexpr (kKind == kTwoTerms) {
      const float2 floats{__uint_as_float(bits.x), __uint_as_float(bits.y)};
      const float2 scales =
          box.type == DType::kF32 ? floats : ptx::Pair<DType::kF16>::to_floats(bits.x);
      const float factor = Pair::to_floats(in_scales_).x;
      entry = Entry::make({scales.x * factor, scales.y * factor}, {}, ScaleMath::kTwoTerms);
    }
    // A zero becomes a float just as a code does.
    constexpr uint32_t kMinusUnit =
        Pair::power_of_two(Integers::kUnitExponent) | Pair::twice(0x8000);
    entry.bias = Pair::fma(spread_bytes(zeros) ^ zero_flip_, kMinusUnit, zero_offset_);
    // A high code comes out above 64, not 1024.
    if constexpr (kIsF16)
      entry.rest = Pair::add(entry.bias, ptx::round_pair<kType>(1024 - 64, 1024 - 64));
    return entry;
  }

  // A code of 8 bits is never high.
  template <int kKind, int kCodeBits = 4>
  __device__ uint32_t weights(uint32_t word, const Entry& entry, int row, bool high) const {
    if constexpr (kKind == kMicroscaled)
      return Pair::mul(e2m1_values<kType>(word, 8 * row + 4 * high), entry.scale);
    const uint32_t bits =
        ptx::mask_and_flip(word >> 8 * row, Pair::twice(high ? 0xF0 : (1 << kCodeBits) - 1),
                           high ? high_flip_ : low_flip_);
    const uint32_t values = Pair::fma(bits, Pair::power_of_two(Integers::kUnitExponent - 4 * high),
                                      kIsF16 && high ? entry.rest : entry.bias);
    return kKind >= kSumsInF16 ? values : entry.scaled(values, kKind == kTwoTerms);
  }

  // Two neighbouring bytes, each at the low end of a half.
  static __device__ uint32_t spread_bytes(uint32_t two) { return __byte_perm(two, 0, 0x4140); }

 private:
  using Pair = ptx::Pair<kType>;
  using Integers = IntegerCodes<kType>;
  static constexpr bool kIsF16 = kType == DType::kF16;

  template <int kKind>
  __device__ __forceinline__ bool meets_first_large(uint2 bits, const ScaleBox& box) const {
    if (kIsF16 || kKind > kTwoTerms) return false;
    const bool has_floats = kKind == kTwoTerms && box.type == DType::kF32;
    const bool is_large = has_floats ? (bits.x | bits.y) & 0x40000000 : bits.x & 0x40004000;
    return is_large && in_scales_ == Integers::kDivisors;
  }

  uint32_t low_flip_, high_flip_, zero_flip_, zero_offset_;
  uint32_t in_scales_ = Integers::kDivisors;
};

}  // namespace jaxgemm
