// Widens any narrow operand. Reading, decoding and scaling each branch once for a whole step, so
// the code grows with the sum of their cases, and not with the product.
#pragma once

#include "blocks/code_reader.cuh"
#include "blocks/code_values.cuh"
#include "blocks/pipeline.cuh"
#include "blocks/scale_table.cuh"
#include "blocks/unroll.cuh"

namespace jaxgemm {

template <MixedConfig kConfig, DType kType>
class AnyWidener {
 public:
  __device__ AnyWidener(const MixedLoaderParams& params, uint32_t warp)
      : params_(params), reader_(params, warp), integers_(params.code_type) {
    const TableParams& table = params.table;
    const uint32_t entry =
        table.along_k
            ? (warp * kWarpRows >> table.granule_shift) * kConfig.stage_k() / 2 + lane_in_group()
            : warp * kWarpRows / 2 + lane_group();
    entry_offset_ = entry * kEntryBytes;
  }

  static __device__ uint4 entry(const MixedLoaderParams& params, float2 scale, float2 zero) {
    if (params.table.math == ScaleMath::kFloats) {
      return {__float_as_uint(scale.x), __float_as_uint(scale.y), __float_as_uint(zero.x),
              __float_as_uint(zero.y)};
    }
    const auto entry = PairEntry<kType>::make(scale, zero, params.table.math);
    return {entry.scale, entry.bias, entry.rest};
  }

  __device__ float sum_factor() const { return 1; }

  __device__ void start_stage(const Pipeline& pipeline) {
    stage_ = pipeline.a_address();
    entries_ = pipeline.extra_address() + entry_offset_;
  }

  // `k` is that of the step.
  template <int kStep>
  __device__ __forceinline__ void widen(Fragments (&steps)[1], uint32_t k) const {
    Fragments& fragments = steps[0];
    reader_.read<kStep>(stage_, fragments);
    const DType code = params_.code_type;
    if (code == DType::kE4M3 || code == DType::kE5M2) {
      if (code == DType::kE4M3) {
        fragments.transform([](uint32_t pair, int) { return e4m3_values(pair); });
      } else {
        fragments.transform([](uint32_t pair, int) { return e5m2_values(pair); });
      }
      if constexpr (kType == DType::kBF16) {
        scale_fp8<kStep>(fragments);
        return clear_tail(fragments, k);
      }
    } else if (code == DType::kE2M1) {
      fragments.transform([](uint32_t pair, int) { return e2m1_values<kType>(pair); });
    } else {
      fragments.transform([&](uint32_t pair, int) { return integers_(pair); });
    }
    if (params_.table.math != ScaleMath::kNone) scale<kStep>(fragments);
    clear_tail(fragments, k);
  }

 private:
  using Pair = ptx::Pair<kType>;

  // Replaces each pair by `body(pair, entry)`.
  template <int kStep, class Entry, class Body>
  __device__ __forceinline__ void with_entries(Fragments& fragments, Body body) const {
    Entry entry;
    if (params_.table.along_k) {
      fragments.transform([&](uint32_t pair, int i) {
        if (i % 2 == 0)
          entry = ptx::load_shared<Entry>(entries_ + (kStep * kTileK / 2 + 2 * i) * kEntryBytes);
        return body(pair, entry);
      });
    } else {
      fragments.transform([&](uint32_t pair, int i) {
        const uint32_t line = (kStep * kTileK + 4 * i) >> params_.table.granule_shift;
        if (4 * i % kLeastGranule == 0)
          entry = ptx::load_shared<Entry>(entries_ + line * kMixedRows / 2 * kEntryBytes);
        return body(pair, entry.spread(i % 2));
      });
    }
  }

  template <int kStep>
  __device__ __forceinline__ void scale(Fragments& fragments) const {
    const auto in_pairs = [&](auto math) {
      with_entries<kStep, PairEntry<kType>>(fragments, [](uint32_t pair,
                                                          const PairEntry<kType>& entry) {
        return entry.template scaled<ScaleMath(int{decltype(math){}})>(Pair::add(pair, entry.bias));
      });
    };
    const ScaleMath math = params_.table.math;
    if (math == ScaleMath::kPairs) return in_pairs(Constant<int(ScaleMath::kPairs)>{});
    if (kType == DType::kBF16 && math == ScaleMath::kTwoTerms)
      return in_pairs(Constant<int(ScaleMath::kTwoTerms)>{});
    with_entries<kStep, FloatEntry>(fragments, [](uint32_t pair, const FloatEntry& entry) {
      const float2 values = Pair::to_floats(pair);
      return ptx::round_pair<kType>((values.x - entry.zero.x) * entry.scale.x,
                                    (values.y - entry.zero.y) * entry.scale.y);
    });
  }

  // From f16 to bf16.
  template <int kStep>
  __device__ __forceinline__ void scale_fp8(Fragments& fragments) const {
    const auto scaled = [](uint32_t pair, float2 scale) {
      const float2 values = ptx::Pair<DType::kF16>::to_floats(pair);
      return ptx::round_pair<kType>(values.x * scale.x, values.y * scale.y);
    };
    if (params_.table.math == ScaleMath::kNone) {
      fragments.transform([&](uint32_t pair, int) { return scaled(pair, {1, 1}); });
    } else {
      with_entries<kStep, FloatEntry>(fragments, [&](uint32_t pair, const FloatEntry& entry) {
        return scaled(pair, entry.scale);
      });
    }
  }

  // Past the end of K a code meets the last zero and scale. If that overflowed, the wide operand's
  // zeros would make it NaN.
  __device__ void clear_tail(Fragments& fragments, uint32_t k) const {
    if (k + kTileK <= params_.k) return;
    const int left = params_.k - k - 2 * lane_in_group();
    fragments.transform([&](uint32_t pair, int i) {
      return left > i / 2 * 8 + 1 ? pair : left > i / 2 * 8 ? pair & 0xFFFF : 0;
    });
  }

  const MixedLoaderParams& params_;
  CodeReader reader_;
  IntegerValues<kType> integers_;
  uint32_t entry_offset_, stage_, entries_;
};

}  // namespace jaxgemm
