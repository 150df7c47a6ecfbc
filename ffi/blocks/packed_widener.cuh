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
        form_(uniform(form_of(params))),
        code_offset_(swizzled_piece(lane_index(), warp)),
        entry_offset_((warp * kWarpRows / 2 + lane_group()) * kEntryBytes),
        low_flip_(uniform(Pair::twice(sign_bit(params.code_type) | kMagic))),
        high_flip_(uniform(Pair::twice(sign_bit(params.code_type) << 4 | kMagic))) {}

  static __device__ uint4 entry(const MixedLoaderParams& params, float2 scale, float2 zero) {
    const auto biased = [&](float offset, float unit) {
      offset += sign_bit(params.code_type);
      return float2{(zero.x + offset) * unit, (zero.y + offset) * unit};
    };
    if constexpr (kIsF16) {
      const Entry low = Entry::make(scale, biased(1024, 1), ScaleMath::kPairs);
      return {low.scale, low.bias, Entry::make(scale, biased(64, 1), ScaleMath::kPairs).bias};
    } else {
      const Entry entry = Entry::make(scale, biased(0, 1.0f / kIntegerDivisor), params.table.math);
      return {entry.scale, entry.bias, entry.rest};
    }
  }

  // What the sums must be multiplied by.
  __device__ float sum_factor() const {
    return params_.code_type == DType::kE2M1 ? 1 : kIntegerDivisor;
  }

  __device__ void start_stage(const Pipeline& pipeline) {
#pragma unroll
    for (int step = 0; step < kConfig.stage_steps; ++step) {
      ptx::load_matrices_transposed(pipeline.a_address() + code_offset_ + step * kStepBytes,
                                    words_[step]);
    }
    entries_ = pipeline.extra_address() + entry_offset_;
  }

  // From step `kFirst` of the stage on.
  template <int kFirst, int kSteps>
  __device__ __forceinline__ void widen(Fragments (&fragments)[kSteps], uint32_t) {
    const auto widen_as = [&](auto form, auto granule) {
      Entry entry;
      for_constants<kSteps>([&](auto i) {
        widen_step<decltype(form){}, kFirst + i, decltype(granule){}>(fragments[i], entry);
      });
    };
    constexpr Constant<kSteps * kTileK> kWhole;
    constexpr Constant<kLeastGranule> kLeast;
    if (form_ == kInteger + kSharesEntry) return widen_as(Constant<kInteger>{}, kWhole);
    if (!kIsF16 && form_ == kTwoTerms + kSharesEntry)
      return widen_as(Constant<kTwoTerms>{}, kWhole);
    with_constant<kIsF16 ? kFloat : kTwoTerms, kInteger + 1>(
        form_ % kSharesEntry, [&](auto form) { widen_as(form, kLeast); });
  }

 private:
  using Pair = ptx::Pair<kType>;
  using Entry = PairEntry<kType>;
  // The last is added to a form where one entry serves all the steps that are widened together.
  enum Form { kTwoTerms, kFloat, kInteger, kSharesEntry = 4 };

  static constexpr bool kIsF16 = kType == DType::kF16;
  static constexpr int kLineBytes = kMixedRows / 2 * kEntryBytes;
  static constexpr int kStepBytes = kTileK / 2 * kSwizzleBytes;
  // In f16 a code becomes the low bits of 1024. bf16 has too few bits for a byte's high code, but
  // has the range to take codes as subnormals, and leave a power of two for the epilogue.
  static constexpr uint32_t kMagic = kIsF16 ? 0x6400 : 0;
  static constexpr int kIntegerDivisor = kIsF16 ? 1 : 1 << kSubnormalShift<kType>;

  static __device__ int form_of(const MixedLoaderParams& params) {
    const bool shares = 1 << params.table.granule_shift >= kConfig.batch_steps() * kTileK;
    const Form form = params.code_type == DType::kE2M1            ? kFloat
                      : params.table.math == ScaleMath::kTwoTerms ? kTwoTerms
                                                                  : kInteger;
    return form + shares * kSharesEntry;
  }

  template <int kForm, int kStep, int kGranule>
  __device__ __forceinline__ void widen_step(Fragments& fragments, Entry& entry) const {
#pragma unroll
    for (int i = 0; i < Fragments::kPairs; ++i) {
      const uint32_t k = kStep * kTileK + i / 2 * 8;
      if (i % 2 == 0 && k % kGranule == 0) {
        entry = ptx::load_shared<Entry>(entries_ + (k >> params_.table.granule_shift) * kLineBytes);
      }
      fragments.pairs[i] =
          weights<kForm>(words_[kStep][i / 4], entry.spread(i % 2), i % 2, i / 2 % 2);
    }
  }

  template <int kForm>
  __device__ uint32_t weights(uint32_t word, const Entry& entry, int row, bool high) const {
    if constexpr (kForm == kFloat)
      return Pair::mul(e2m1_values<kType>(word, 8 * row + 4 * high), entry.scale);
    const uint32_t bits = ptx::mask_and_flip(word >> 8 * row, Pair::twice(high ? 0xF0 : 0xF),
                                             high ? high_flip_ : low_flip_);
    const uint32_t unit = Pair::power_of_two((kIsF16 ? 0 : kLargestPower<kType>)-4 * high);
    const uint32_t values = Pair::fma(bits, unit, kIsF16 && high ? entry.rest : entry.bias);
    return entry.template scaled<kForm == kTwoTerms ? ScaleMath::kTwoTerms : ScaleMath::kPairs>(
        values);
  }

  const MixedLoaderParams& params_;
  uint32_t form_, code_offset_, entry_offset_, low_flip_, high_flip_;
  uint32_t words_[kConfig.stage_steps][kStepInstructions];
  uint32_t entries_;
};

}  // namespace jaxgemm
