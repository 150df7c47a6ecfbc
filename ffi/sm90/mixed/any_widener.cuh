// Widens any narrow operand. Reading, decoding and scaling each choose their case once for a whole
// batch, so the loop that takes every form grows with the sum of those cases, not their product.
#pragma once

#include "codes/code_values.cuh"
#include "device/element.h"
#include "device/unroll.cuh"
#include "sm90/mixed/code_reader.cuh"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

// The scales and zeros of a kernel that scales its sums, which consumer threads read themselves, a
// round ahead. The four lanes of a quad have one each: for two rows in each of two batches.
template <MixedConfig kConfig, DType kType>
class RoundScales {
 public:
  __device__ explicit RoundScales(const MixedLoaderParams& params) : params_(params) {}

  // `row` is the first of the thread's two, and `k` the start of its first round.
  __device__ __forceinline__ void start(uint32_t member, uint32_t batch, uint32_t row, uint32_t k) {
    const TableParams& table = params_.table;
    const OuterIndex outer = params_.outer.likely_first(batch);
    const uint32_t block =
        table.fine_block(min_of(row + lane_index() % 2, table.fine_size - 1)).quotient;
    const auto first_of = [&](const ScaleSource& source) -> uint32_t {
      return source.outer.offset(outer) + block * source.fine_stride;
    };
    member_ = member, scales_ = first_of(table.scale), zeros_ = first_of(table.zero);
    send_for(k, true);
  }

  // Takes up the round at `k`, and sends for the team's next.
  __device__ __forceinline__ void enter(uint32_t k, bool has_integers) {
    const Tensor &scale = params_.table.scale.tensor, &zero = params_.table.zero.tensor;
    // Codes past the end of K must come to something finite.
    scale_ = own_k(k) >= params_.k ? 0 : value_of_bits(scale_bits_, scale.dtype);
    if (has_integers) {
      const int point = zero.dtype == DType::kI8 ? static_cast<int8_t>(zero_bits_) : zero_bits_;
      const float bias = IntegerCodes<kType>::bias(params_.code_type, point);
      bias_ = ptx::round_pair<kType>(bias, bias);
    }
    send_for(k + kConfig.teams() * 2 * kBatchK, has_integers);
  }

  __device__ float2 scales(int odd) const { return {of(scale_, odd, 0), of(scale_, odd, 1)}; }
  // In both halves. It takes the zero away.
  __device__ uint32_t bias(int odd, int row) const { return of(bias_, odd, row); }

 private:
  static constexpr uint32_t kBatchK = kConfig.batch_steps() * kTileK;

  static __device__ uint32_t own_k(uint32_t round) { return round + lane_in_group() / 2 * kBatchK; }

  template <class Value>
  static __device__ Value of(Value own, int odd, int row) {
    return __shfl_sync(~0u, own, 2 * odd + row, kQuadLanes);
  }

  __device__ __forceinline__ void send_for(uint32_t k, bool has_integers) {
    const uint32_t block = params_.coarse_block(min_of(own_k(k), params_.k - 1)).quotient;
    const ScaleSource &scale = params_.table.scale, &zero = params_.table.zero;
    const auto address = [&](const ScaleSource& source, uint32_t first) {
      const uint32_t index = first + block * source.coarse_stride;
      return source.tensor.address_of(member_) + (index << source.element_shift);
    };
    if (scale.tensor.present)
      scale_bits_ = ptx::load_word_or_half(scale.element_shift == 2, address(scale, scales_));
    if (has_integers && zero.tensor.present)
      zero_bits_ = *ptx::global_pointer<uint8_t>(address(zero, zeros_));
  }

  const MixedLoaderParams& params_;
  uint32_t member_, scales_, zeros_;  // indices, since registers are scarce
  uint32_t scale_bits_ = __builtin_bit_cast(uint32_t, 1.0f), zero_bits_ = 0, bias_ = 0;
  float scale_;
};

template <MixedConfig kConfig, DType kType>
class AnyWidener {
 public:
  __device__ AnyWidener(const MixedLoaderParams& params, uint32_t warp)
      : params_(params), reader_(params, warp), warp_(warp), round_scales_(params) {
    const int first_bit = kShiftsHalves ? 0 : CodeReader<kConfig>::own_half(params.form);
    mask_ = Pair::twice(is_4_bit(params.code_type) ? 0xF : 0xFF) << first_bit;
    flip_ = Integers::flip(params.code_type, first_bit);
    unit_ = Pair::power_of_two(Integers::kUnitExponent - first_bit);
    const float bias = Integers::bias(params.code_type, 0);
    plain_bias_ = ptx::round_pair<kType>(bias, bias);
    const uint32_t line = warp * kWarpRows >> params.granule_shift;
    const uint32_t entry = params.form.table_along_k
                               ? line * kConfig.stage_k() / 2 + lane_in_group()
                               : warp * kWarpRows / 2 + lane_group();
    entry_offset_ = entry * kEntryBytes;
  }

  // Calls `body(form)` with the constant that the other methods take.
  __device__ __forceinline__ void with_form(auto body) const {
    with_constant<0, kOtherForms + !kScalesSums>(params_.form_index, body);
  }

  // A skinny tile in these forms waits for memory, so it can afford to choose its shape as it goes.
  // But ptxas serializes a loop that starts its sums afresh in instructions of several widths.
  static constexpr __device__ bool has_loop_for_each_shape(int form) {
    return kScalesSums || (!kConfig.is_skinny() && form < kOtherForms);
  }
  static constexpr __device__ bool has_every_width(int) { return false; }

  // Of a kernel that scales its sums, whose team has its first round at `k`.
  __device__ __forceinline__ void start_tile(const Tile& tile, uint32_t k) {
    round_scales_.start(tile.member, tile.batch, tile.row + warp_ * kWarpRows + 2 * lane_group(),
                        k);
  }

  template <int, int>
  __device__ void fetch(const Pipeline& pipeline) {
    stage_ = pipeline.a_address();
    entries_ = pipeline.extra_address() + entry_offset_;
  }

  // The batch starts at `k`.
  template <int kForm, int kOdd>
  __device__ __forceinline__ void widen(Batch<kConfig>& batch, uint32_t k) {
    first_step_ = kOdd * kConfig.batch_steps() % kConfig.stage_steps;
    constexpr CodeForm kCommon = kCommonForm<kForm % kOtherForms>;
    CodeForm form = kForm < kOtherForms ? kCommon : params_.form;
    reader_.read(form, stage_, first_step_, batch);
    if (kShiftsHalves || form.kind != CodeKind::kInteger) reader_.take_own_halves(form, batch);
    decode(form, batch);
    if constexpr (kScalesSums) return take_zeros<kOdd>(form, batch, k);
    if (kType == DType::kBF16 && form.kind >= CodeKind::kE4M3) return scale_fp8(form, batch);
    if (form.math == ScaleMath::kNone) return;
    scale(form, batch);
    if (form.kind == CodeKind::kInteger && k + kConfig.batch_steps() * kTileK > params_.k)
      clear_tail(batch, k);
  }

  // By which the sums are too small.
  __device__ float sum_divisor() const {
    const bool has_bare_codes = kScalesSums || params_.form.math == ScaleMath::kNone;
    return has_bare_codes ? Integers::divisor(params_.code_type) : 1;
  }

  // For the thread's two rows, of the batch that was widened.
  template <int, int kOdd>
  __device__ float2 sum_scales() const {
    return round_scales_.scales(kOdd);
  }

 private:
  using Pair = ptx::Pair<kType>;
  using Integers = IntegerCodes<kType>;

  // In bf16 an integer code may stay in the high half of its byte, for a smaller unit.
  static constexpr bool kShiftsHalves = kType == DType::kF16;
  static constexpr bool kScalesSums = kConfig.scaling == Scaling::kSums;
  static constexpr int kOtherForms = common_forms(kConfig).size();
  template <int kIndex>
  static constexpr CodeForm kCommonForm = common_forms(kConfig)[kIndex];

  // Replaces each pair by `body(pair, k)`, where `k` is lane 0's within the batch, plus the row.
  static __device__ __forceinline__ void transform(Batch<kConfig>& batch, auto body) {
#pragma unroll
    for (int step = 0; step < kConfig.batch_steps(); ++step) {
      batch[step].transform(
          [&](uint32_t pair, int i) { return body(pair, step * kTileK + i / 2 * 8 + i % 2); });
    }
  }

  // Integers that an entry's bias will finish are left short of that.
  __device__ __forceinline__ void decode(CodeForm form, Batch<kConfig>& batch) const {
    if (form.kind == CodeKind::kInteger) {
      transform(batch, [&](uint32_t pair, int) { return ptx::mask_and_flip(pair, mask_, flip_); });
      if (form.math == ScaleMath::kNone || form.math == ScaleMath::kFloats) {
        transform(batch, [&](uint32_t pair, int) { return Pair::fma(pair, unit_, plain_bias_); });
      }
    } else if (form.kind == CodeKind::kE4M3) {
      transform(batch, [](uint32_t pair, int) { return ptx::e4m3_pair_to_f16(pair); });
    } else if (form.kind == CodeKind::kE5M2) {
      transform(batch, [](uint32_t pair, int) { return e5m2_values(pair); });
    } else {
      transform(batch, [](uint32_t pair, int) { return e2m1_values<kType>(pair); });
    }
  }

  // Replaces each pair by `body(pair, entry)`.
  template <class Entry, class Body>
  __device__ __forceinline__ void with_entries(CodeForm form, Batch<kConfig>& batch,
                                               Body body) const {
    Entry entry;
    if (form.table_along_k) {
      transform(batch, [&](uint32_t pair, int k) {
        if (k % 2 == 0)
          entry = ptx::load_shared<Entry>(entries_ + (first_step_ * kTileK + k) / 2 * kEntryBytes);
        return body(pair, entry);
      });
    } else {
      transform(batch, [&](uint32_t pair, int k) {
        const uint32_t line = (first_step_ * kTileK + k) >> params_.granule_shift;
        if (k % kLeastGranule == 0)
          entry = ptx::load_shared<Entry>(entries_ + line * kMixedRows / 2 * kEntryBytes);
        return body(pair, entry.spread(k % 2));
      });
    }
  }

  __device__ __forceinline__ void scale(CodeForm form, Batch<kConfig>& batch) const {
    const bool has_integers = form.kind == CodeKind::kInteger;
    const uint32_t unit = has_integers ? unit_ : Pair::power_of_two(0);
    const uint32_t divisors = has_integers ? Integers::kDivisors : Pair::power_of_two(0);
    const float divisor = has_integers ? Integers::kDivisor : 1;
    const auto in_pairs = [&](bool has_two_terms) JAXGEMM_INLINE {
      with_entries<PairEntry<kType>>(
          form, batch, [&](uint32_t pair, const PairEntry<kType>& entry) {
            const uint32_t values = Pair::fma(pair, unit, entry.bias);
            return entry.scaled(kType == DType::kF16 ? values : Pair::mul(values, divisors),
                                has_two_terms);
          });
    };
    if (form.math == ScaleMath::kPairs) return in_pairs(false);
    if (kType == DType::kBF16 && form.math == ScaleMath::kTwoTerms) return in_pairs(true);
    with_entries<FloatEntry>(form, batch, [&](uint32_t pair, const FloatEntry& entry) {
      const float2 values = Pair::to_floats(pair);
      return ptx::round_pair<kType>(fmaf(values.x, divisor, entry.bias.x) * entry.scale.x,
                                    fmaf(values.y, divisor, entry.bias.y) * entry.scale.y);
    });
  }

  template <int kOdd>
  __device__ __forceinline__ void take_zeros(CodeForm form, Batch<kConfig>& batch, uint32_t first) {
    if (!kOdd) round_scales_.enter(first, form.kind == CodeKind::kInteger);
    if (form.kind == CodeKind::kInteger) {
      const uint32_t biases[] = {round_scales_.bias(kOdd, 0), round_scales_.bias(kOdd, 1)};
      transform(batch, [&](uint32_t pair, int k) { return Pair::fma(pair, unit_, biases[k % 2]); });
    } else if (kType == DType::kBF16) {
      form.math = ScaleMath::kNone;
      scale_fp8(form, batch);
    }
  }

  // From f16 to bf16.
  __device__ __forceinline__ void scale_fp8(CodeForm form, Batch<kConfig>& batch) const {
    if (form.math == ScaleMath::kNone) {
      return transform(batch, [](uint32_t pair, int) {
        const float2 values = ptx::Pair<DType::kF16>::to_floats(pair);
        return ptx::round_pair<kType>(values.x, values.y);
      });
    }
    with_entries<FloatEntry>(form, batch, [](uint32_t pair, const FloatEntry& entry) {
      const float2 values = ptx::Pair<DType::kF16>::to_floats(pair);
      return ptx::round_pair<kType>(values.x * entry.scale.x, values.y * entry.scale.y);
    });
  }

  // Past the end of K a code meets the last zero and scale. If that overflowed, the wide operand's
  // zeros would make it NaN.
  __device__ __forceinline__ void clear_tail(Batch<kConfig>& batch, uint32_t first) const {
    const int left = params_.k - first - 2 * lane_in_group();
    transform(batch, [&](uint32_t pair, int k) {
      return pair & __funnelshift_lc(~0u, 0, 16 * max(left - k / 2 * 2, 0));
    });
  }

  const MixedLoaderParams& params_;
  CodeReader<kConfig> reader_;
  uint32_t warp_;
  RoundScales<kConfig, kType> round_scales_;
  uint32_t mask_, flip_, unit_, plain_bias_;
  int first_step_;  // of the batch, within its stage
  uint32_t entry_offset_, stage_, entries_;
};

}  // namespace jaxgemm
