// Widens 4-bit codes that are packed along K, in little more than three instructions a pair.
//
// A transposing matrix load gives a thread one word for each instruction of wgmma. Both its halves
// hold that thread's two rows, and each byte the codes 8 apart along K. So each of the four pairs
// is a mask away.
#pragma once

#include "blocks/code_values.cuh"
#include "blocks/fragments.cuh"
#include "blocks/mixed_params.h"
#include "blocks/scale_table.cuh"
#include "blocks/unroll.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

template <MixedConfig kConfig, DType kType, class Params = MixedLoaderParams>
class PackedWidener {
 public:
  __device__ PackedWidener(const Params& params, uint32_t warp)
      : params_(params),
        code_offset_(swizzled_piece(lane_index(), warp)),
        row_(warp * kWarpRows + 2 * lane_group()),
        low_flip_(uniform(Integers::flip(params.code_type))),
        high_flip_(uniform(Integers::flip(params.code_type, 4))),
        zero_flip_(uniform(Integers::flip(params.zeros.type))) {
    const float offset =
        (1.0f * sign_bit(params.zeros.type) - sign_bit(params.code_type)) / Integers::kDivisor;
    zero_offset_ = uniform(ptx::round_pair<kType>(offset, offset));
  }

  // Calls `body(form)` with the constant that the other methods take.
  template <class Body>
  __device__ __forceinline__ void with_form(Body body) {
#pragma unroll
    for (int i = 0; i < 2 * kMostLines; ++i) {
      bits_[i % 2].scales[i / 2] = {Pair::power_of_two(0)};
      bits_[i % 2].zeros[i / 2] = 0;
    }
    const auto with_granule = [&](auto kind) JAXGEMM_INLINE {
      if (granule() >= 4 * kLeastGranule) return body(Constant<kind + 2 * kKinds>{});
      if constexpr (kConfig.is_skinny()) {
        if (granule() == 2 * kLeastGranule) return body(Constant<kind + kKinds>{});
      }
      body(kind);
    };
    if constexpr (kConfig.scaling == Scaling::kSums) {
      with_constant<0, kResultTypes>(
          static_cast<int>(params_.scales.type),
          [&](auto type) JAXGEMM_INLINE { body(Constant<kSumsInF16 + type + 2 * kKinds>{}); });
    } else {
      if constexpr (!kIsF16) {
        if (params_.code_type == DType::kE2M1) return body(Constant<kMicroscaled>{});
        if (params_.form.math == ScaleMath::kTwoTerms) return with_granule(Constant<kTwoTerms>{});
      }
      with_granule(Constant<kOneTerm>{});
    }
  }

  static constexpr __device__ bool has_loop_for_each_shape(int) { return true; }
  // Whether a wide tile in this form deserves instructions of every width.
  static constexpr __device__ bool has_every_width(int form) { return form >= 2 * kKinds; }

  // Reads the even or the odd batch of a round from the current stage.
  template <int kForm, int kOdd, class Stage>
  __device__ __forceinline__ void fetch(const Stage& stage) {
    constexpr int kKind = kForm % kKinds, kFirst = kOdd * kSteps % kConfig.stage_steps;
    Bits& bits = bits_[kOdd];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::load_matrices_transposed(stage.a_address() + code_offset_ + (kFirst + step) * kStepBytes,
                                    bits.codes[step]);
    }
    if constexpr (kFirst > 0 && kFirst * kTileK < kGranule<kForm>) return;
    // A wide tile has one form for groups of 32 and of 64.
    const uint32_t line_step = !kConfig.is_skinny() && granule() > kLeastGranule ? 0 : kMixedRows;
    const uint32_t first = (kFirst * kTileK >> params_.granule_shift) * kMixedRows;
    const uint32_t scales = stage.extra_address(), zeros = scales + params_.scales.bytes;
#pragma unroll
    for (int line = 0; line < ceil_div(kSteps * kTileK, kGranule<kForm>); ++line) {
      const auto at = [&](uint32_t box, int bytes) {
        return (box + (first + line * line_step) * bytes) + row_ * bytes;
      };
      if (kKind == kMicroscaled) {
        bits.scales[line].x = ptx::load_shared<uint16_t>(at(scales, 1));
        continue;
      }
      if (kKind == kSumsInF32 || (kKind == kTwoTerms && params_.scales.type == DType::kF32)) {
        bits.scales[line] = ptx::load_shared<uint2>(at(scales, 4));
      } else if (kKind == kTwoTerms || params_.scales.bytes > 0) {
        bits.scales[line].x = ptx::load_shared<uint32_t>(at(scales, 2));
      }
      if (params_.zeros.bytes > 0) bits.zeros[line] = ptx::load_shared<uint16_t>(at(zeros, 1));
    }
  }

  template <int kForm, int kOdd>
  __device__ __forceinline__ void widen(Batch<kConfig>& batch, uint32_t) const {
    constexpr int kKind = kForm % kKinds;
    const Bits& bits = bits_[kOdd];
    // One scale may serve both batches.
    const Bits& scales = bits_[kSteps * kTileK < kGranule<kForm> ? 0 : kOdd];
    Entry entry;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      batch[step].transform([&](uint32_t, int i) {
        const int k = step * kTileK + 4 * i, line = k / kGranule<kForm>;
        if (k % kGranule<kForm> == 0)
          entry = make_entry<kKind>(scales.scales[line], scales.zeros[line]);
        return weights<kKind>(bits.codes[step][i / 4], entry.spread(i % 2), i % 2, i / 2 % 2);
      });
    }
  }

  // For the thread's two rows, of the batch that was fetched.
  template <int kForm, int kOdd>
  __device__ float2 sum_scales() const {
    const uint2 bits = bits_[kOdd].scales[0];
    if (kForm % kKinds == kSumsInF32) return {__uint_as_float(bits.x), __uint_as_float(bits.y)};
    return kForm % kKinds == kSumsInF16 ? ptx::Pair<DType::kF16>::to_floats(bits.x)
                                        : ptx::Pair<DType::kBF16>::to_floats(bits.x);
  }

 private:
  using Pair = ptx::Pair<kType>;
  using Integers = IntegerCodes<kType>;
  using Entry = PairEntry<kType>;
  // The last three kinds are named for the type of the scale, and leave it to the mainloop.
  // A form is a kind, plus kKinds for each doubling of the run of K that a scale serves.
  enum Kind { kOneTerm, kTwoTerms, kMicroscaled, kSumsInF16, kSumsInBF16, kSumsInF32, kKinds };

  static constexpr bool kIsF16 = kType == DType::kF16;
  static constexpr int kSteps = kConfig.batch_steps(), kMostLines = kSteps * kTileK / kLeastGranule;
  static constexpr int kStepBytes = kTileK / 2 * kSwizzleBytes;
  template <int kForm>
  static constexpr int kGranule = kLeastGranule << kForm / kKinds;

  // A batch as it was read, for the thread's two rows. Scales and zeros keep their first values
  // where there are none to read.
  struct Bits {
    uint32_t codes[kSteps][kStepInstructions];
    uint2 scales[kMostLines];
    uint32_t zeros[kMostLines];
  };

  __device__ uint32_t granule() const { return 1 << params_.granule_shift; }

  static __device__ uint32_t spread_bytes(uint32_t two) { return __byte_perm(two, 0, 0x4140); }

  template <int kKind>
  __device__ Entry make_entry(uint2 bits, uint32_t zeros) const {
    if constexpr (kKind == kMicroscaled) return {e8m0_values(spread_bytes(bits.x))};
    Entry entry{bits.x};
    if constexpr (kKind == kTwoTerms) {
      const float2 floats{__uint_as_float(bits.x), __uint_as_float(bits.y)};
      entry = Entry::make(
          params_.scales.type == DType::kF32 ? floats : ptx::Pair<DType::kF16>::to_floats(bits.x),
          {}, ScaleMath::kTwoTerms);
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

  template <int kKind>
  __device__ uint32_t weights(uint32_t word, const Entry& entry, int row, bool high) const {
    if constexpr (kKind == kMicroscaled)
      return Pair::mul(e2m1_values<kType>(word, 8 * row + 4 * high), entry.scale);
    const uint32_t bits = ptx::mask_and_flip(word >> 8 * row, Pair::twice(high ? 0xF0 : 0xF),
                                             high ? high_flip_ : low_flip_);
    const uint32_t values = Pair::fma(bits, Pair::power_of_two(Integers::kUnitExponent - 4 * high),
                                      kIsF16 && high ? entry.rest : entry.bias);
    return kKind >= kSumsInF16 ? values : entry.scaled(values, kKind == kTwoTerms);
  }

  const Params& params_;
  uint32_t code_offset_, row_, low_flip_, high_flip_, zero_flip_, zero_offset_;
  Bits bits_[2];
};

}  // namespace jaxgemm
