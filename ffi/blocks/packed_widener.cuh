// Widens 4-bit codes that are packed along K, in little more than three instructions a pair.
//
// A transposing matrix load gives a thread one word for each instruction of wgmma. Both its halves
// hold that thread's two rows, and each byte the codes 8 apart along K. So each of the four pairs
// is a mask away.
#pragma once

#include "blocks/code_values.cuh"
#include "blocks/fragments.cuh"
#include "blocks/mixed_params.h"
#include "blocks/pipeline.cuh"
#include "blocks/scale_table.cuh"
#include "blocks/unroll.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

template <MixedConfig kConfig, DType kType>
class PackedWidener {
 public:
  __device__ PackedWidener(const MixedLoaderParams& params, uint32_t warp)
      : params_(params),
        code_offset_(swizzled_piece(lane_index(), warp)),
        row_(warp * kWarpRows + 2 * lane_group()),
        low_flip_(uniform(Pair::twice(sign_bit(params.code_type) | kMagic))),
        high_flip_(uniform(Pair::twice(sign_bit(params.code_type) << 4 | kMagic))),
        zero_flip_(uniform(Pair::twice(sign_bit(params.zeros.type) | kMagic))) {
    const float offset = 1.0f * sign_bit(params.zeros.type) - sign_bit(params.code_type);
    zero_offset_ =
        uniform(ptx::round_pair<kType>(offset / kIntegerDivisor, offset / kIntegerDivisor));
  }

  // What the sums must be multiplied by.
  __device__ float sum_factor() const {
    return params_.code_type == DType::kE2M1 ? 1 : kIntegerDivisor;
  }

  // Calls `body(form)` with the constant that the other methods take.
  template <class Body>
  __device__ __forceinline__ void with_form(Body body) {
#pragma unroll
    for (int line = 0; line < kConfig.stage_k() / kLeastGranule; ++line) {
      scales_[line] = {Pair::power_of_two(0)};
      zeros_[line] = 0;
    }
    const auto with_granule = [&](auto kind) JAXGEMM_INLINE {
      if constexpr (kConfig.is_skinny()) {
        if (granule() >= 4 * kLeastGranule) return body(Constant<kind + 2 * kKinds>{});
        if (granule() == 2 * kLeastGranule) return body(Constant<kind + kKinds>{});
      }
      body(kind);
    };
    if constexpr (!kIsF16) {
      if (params_.code_type == DType::kE2M1) return body(Constant<kMicroscaled>{});
      if (params_.form.math == ScaleMath::kTwoTerms) return with_granule(Constant<kTwoTerms>{});
    }
    with_granule(Constant<kOneTerm>{});
  }

  template <int kForm>
  __device__ __forceinline__ void start_stage(const Pipeline& pipeline) {
    constexpr int kKind = kForm % kKinds, kLines = kConfig.stage_k() / kGranule<kForm>;
#pragma unroll
    for (int step = 0; step < kConfig.stage_steps; ++step) {
      ptx::load_matrices_transposed(pipeline.a_address() + code_offset_ + step * kStepBytes,
                                    words_[step]);
    }
    // The form with two lines also serves longer groups, which have one.
    const uint32_t line_step = kLines == 2 && granule() > kGranule<kForm> ? 0 : kMixedRows;
    const uint32_t scales = pipeline.extra_address(), zeros = scales + params_.scales.bytes;
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const uint32_t index = line * line_step + row_;
      if (kKind == kMicroscaled) {
        scales_[line].x = ptx::load_shared<uint16_t>(scales + index);
        continue;
      }
      if (kKind == kTwoTerms && params_.scales.type == DType::kF32) {
        scales_[line] = ptx::load_shared<uint2>(scales + 4 * index);
      } else if (kKind == kTwoTerms || params_.scales.bytes > 0) {
        scales_[line].x = ptx::load_shared<uint32_t>(scales + 2 * index);
      }
      if (params_.zeros.bytes > 0) zeros_[line] = ptx::load_shared<uint16_t>(zeros + index);
    }
  }

  // From step `kFirst` of the stage on.
  template <int kForm, int kFirst>
  __device__ __forceinline__ void widen(Batch<kConfig>& batch, uint32_t) const {
    Entry entry;
#pragma unroll
    for (int step = 0; step < kConfig.batch_steps(); ++step) {
      batch[step].transform([&](uint32_t, int i) {
        const int k = (kFirst + step) * kTileK + 4 * i;
        if (k % kGranule<kForm> == 0) entry = make_entry<kForm % kKinds>(k / kGranule<kForm>);
        return weights<kForm % kKinds>(words_[kFirst + step][i / 4], entry.spread(i % 2), i % 2,
                                       i / 2 % 2);
      });
    }
  }

 private:
  using Pair = ptx::Pair<kType>;
  using Entry = PairEntry<kType>;
  // A form is a kind, plus kKinds for each doubling of the run of K that a scale serves.
  enum Kind { kOneTerm, kTwoTerms, kMicroscaled, kKinds };

  static constexpr bool kIsF16 = kType == DType::kF16;
  static constexpr int kStepBytes = kTileK / 2 * kSwizzleBytes;
  template <int kForm>
  static constexpr int kGranule = kLeastGranule << kForm / kKinds;
  // In f16 a code becomes the low bits of 1024. bf16 has too few bits for a byte's high code, but
  // has the range to take codes as subnormals, and leave a power of two for the epilogue.
  static constexpr uint32_t kMagic = kIsF16 ? 0x6400 : 0;
  static constexpr int kUnitExponent = kIsF16 ? 0 : kLargestPower<kType>;
  static constexpr int kIntegerDivisor = kIsF16 ? 1 : 1 << kSubnormalShift<kType>;

  __device__ uint32_t granule() const { return 1 << params_.table.granule_shift; }

  static __device__ uint32_t spread_bytes(uint32_t two) { return __byte_perm(two, 0, 0x4140); }

  template <int kKind>
  __device__ Entry make_entry(int line) const {
    const uint2 bits = scales_[line];
    if constexpr (kKind == kMicroscaled) return {e8m0_values(spread_bytes(bits.x))};
    Entry entry{bits.x};
    if constexpr (kKind == kTwoTerms) {
      const float2 floats{__uint_as_float(bits.x), __uint_as_float(bits.y)};
      entry = Entry::make(
          params_.scales.type == DType::kF32 ? floats : ptx::Pair<DType::kF16>::to_floats(bits.x),
          {}, ScaleMath::kTwoTerms);
    }
    // A zero becomes a float just as a code does.
    constexpr uint32_t kMinusUnit = Pair::power_of_two(kUnitExponent) | Pair::twice(0x8000);
    entry.bias = Pair::fma(spread_bytes(zeros_[line]) ^ zero_flip_, kMinusUnit, zero_offset_);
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
    const uint32_t values = Pair::fma(bits, Pair::power_of_two(kUnitExponent - 4 * high),
                                      kIsF16 && high ? entry.rest : entry.bias);
    return entry.scaled(values, kKind == kTwoTerms);
  }

  const MixedLoaderParams& params_;
  uint32_t code_offset_, row_, low_flip_, high_flip_, zero_flip_, zero_offset_;
  uint32_t words_[kConfig.stage_steps][kStepInstructions];
  // The bits for the two rows. They keep their first values where there are none to read.
  uint2 scales_[kConfig.stage_k() / kLeastGranule];
  uint32_t zeros_[kConfig.stage_k() / kLeastGranule];
};

}  // namespace jaxgemm
