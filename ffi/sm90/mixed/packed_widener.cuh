// Widens 4-bit codes that are packed along K, in little more than three instructions a pair.
//
// A transposing matrix load gives a thread one word for each instruction of wgmma.
#pragma once

#include "codes/fragments.cuh"
#include "codes/packed_decoder.cuh"
#include "device/unroll.cuh"
#include "ptx/memory.cuh"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

template <MixedConfig kConfig, DType kType>
class PackedWidener : PackedKind {
 public:
  __device__ PackedWidener(const MixedLoaderParams& params, uint32_t warp)
      : params_(params),
        code_offset_(swizzled_piece(lane_index(), warp)),
        row_(warp * kWarpRows + 2 * lane_group()),
        decoder_(params.code_type, params.zeros.type) {}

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
  template <int kForm, int kOdd>
  __device__ __forceinline__ void fetch(const Pipeline& pipeline) {
    constexpr int kKind = kForm % kKinds, kFirst = kOdd * kSteps % kConfig.stage_steps;
    Bits& bits = bits_[kOdd];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::load_matrices_transposed(
          pipeline.a_address() + code_offset_ + (kFirst + step) * kStepBytes, bits.codes[step]);
    }
    if constexpr (kFirst > 0 && kFirst * kTileK < kGranule<kForm>) return;
    // A wide tile has one form for groups of 32 and of 64.
    const uint32_t line_step = !kConfig.is_skinny() && granule() > kLeastGranule ? 0 : kMixedRows;
    const uint32_t first = (kFirst * kTileK >> params_.granule_shift) * kMixedRows;
    const uint32_t scales = pipeline.extra_address(), zeros = scales + params_.scales.bytes;
#pragma unroll
    for (int line = 0; line < ceil_div(kSteps * kTileK, kGranule<kForm>); ++line) {
      const auto at = [&](uint32_t box, int bytes) {
        return (box + (first + line * line_step) * bytes) + row_ * bytes;
      };
      PackedDecoder<kType>::template fetch<kKind>(params_, scales, zeros, at, bits.scales[line],
                                                  bits.zeros[line]);
    }
  }

  // Of a round that has been fetched, and then at the end of a tile: see PackedDecoder::expect.
  template <int kForm>
  __device__ __forceinline__ Handover<kType> expect() {
    uint2 all{};
#pragma unroll
    for (int k = 0; k < 2 * kSteps * kTileK; k += kGranule<kForm>) {
      const uint2 bits =
          bits_[k / (kSteps * kTileK)].scales[k % (kSteps * kTileK) / kGranule<kForm>];
      all.x |= bits.x, all.y |= bits.y;
    }
    return decoder_.template expect<kForm % kKinds>(all, params_.scales);
  }
  __device__ __forceinline__ void finish(auto scale_sums) { decoder_.finish(scale_sums); }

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
          entry = decoder_.template make_entry<kKind>(scales.scales[line], scales.zeros[line],
                                                      params_.scales);
        return decoder_.template weights<kKind>(bits.codes[step][i / 4], entry.spread(i % 2), i % 2,
                                                i / 2 % 2);
      });
    }
  }

  // By which the sums are too small.
  __device__ float sum_divisor() const {
    return kConfig.scaling == Scaling::kSums ? IntegerCodes<kType>::kDivisor : 1;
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
  using Entry = PairEntry<kType>;

  static constexpr bool kIsF16 = kType == DType::kF16;
  static constexpr int kSteps = kConfig.batch_steps(), kMostLines = kSteps * kTileK / kLeastGranule;
  static constexpr int kStepBytes = kTileK / 2 * kSwizzleBytes;
  // A form is a kind, plus kKinds for each doubling of the run of K that a scale serves.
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

  const MixedLoaderParams& params_;
  uint32_t code_offset_, row_;
  PackedDecoder<kType> decoder_;
  Bits bits_[2];
};

}  // namespace jaxgemm
