// A warp's part of a tile whose rows are codes, which it widens in registers as Hopper's kernels
// do.
//
// It has four units of rows, and takes one step of the planner's from each stage.
#pragma once

#include "codes/packed_decoder.cuh"
#include "device/element.h"
#include "device/unroll.cuh"
#include "portable/code_loader.cuh"
#include "portable/mma_warp.cuh"
#include "portable/params.h"

namespace jaxgemm {

// Beside those of PackedKind. It takes no scale.
inline constexpr int kE4M3Kind = PackedKind::kKinds;

// A scale serves at least `kGranule` of K.
template <ThreadblockConfig kConfig, int kKind, bool kIsKMajor, int kGranule>
class CodeWarp {
 public:
  using Sums = MmaSums<kConfig>;
  static constexpr int kSteps = kStepInstructions;

  __device__ CodeWarp(Sums& sums, const CodeParams& params, OperandTile columns)
      : sums_(sums),
        params_(params),
        decoder_(params.code_type, params.zeros.type),
        columns_(columns, kConfig.columns_offset() + place_.slice * kTileK * bytes_of(kType), 0) {
    const uint32_t lane = ptx::fresh_thread_index() % kWarpThreads, k = place_.slice * kTileK;
    row_ = place_.row + lane / 4 * 2;
    own_ = kIsKMajor
               ? tile().swizzled(row_, k + lane % 4 * 2)
               : tile().swizzled(k / kCodesInByte + lane % 8, place_.row + lane / 8 * kUnitRows);
  }

  template <int kStep>
  __device__ __forceinline__ void read(uint32_t stage) {
    constexpr int kK = kStep * kInstructionK;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kIsKMajor) {
        // No matrix load deals out bytes in pairs. This leaves them as a transposing one would.
#pragma unroll
        for (int unit = 0; unit < kUnits; ++unit) {
          const auto two = [&](int row) {
            return ptx::load_shared<uint16_t>(
                stage + tile().moved(own_, unit * kUnitRows + row, kK) + 8 * i);
          };
          codes_[kStep % 2][i][unit] = __byte_perm(two(0), two(1), 0x5140);
        }
      } else {
        ptx::load_matrices_transposed(stage + tile().moved(own_, kK / kCodesInByte + 8 * i, 0),
                                      codes_[kStep % 2][i]);
      }
    }
    columns_.read(stage, kStep, b_[kStep % 2]);
    if constexpr (kKind != kE4M3Kind && kK % kGranule == 0) {
      const uint32_t scales = stage + kScalesOffset;
      const uint32_t first =
          ((place_.slice * kTileK + kK) >> params_.granule_shift) * kMixedRows + row_;
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const auto at = [&](uint32_t box, int bytes) {
          return box + first * bytes + unit * kUnitRows * bytes;
        };
        scales_[unit] = {Pair::power_of_two(0)}, zeros_[unit] = 0;
        Decoder::template fetch<kKind>(params_, scales, scales + params_.scales.bytes, at,
                                       scales_[unit], zeros_[unit]);
      }
    }
  }

  template <int kStep>
  __device__ __forceinline__ void multiply() {
    if constexpr (kKind != kE4M3Kind && kStep * kInstructionK % kGranule == 0) {
      uint2 all{};
#pragma unroll
      for (const uint2& bits : scales_) all.x |= bits.x, all.y |= bits.y;
      decoder_.template expect<kKind>(all, params_.scales, scaling());
    }
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if constexpr (kKind != kE4M3Kind && kStep * kInstructionK % kGranule == 0)
        entries_[unit] =
            decoder_.template make_entry<kKind>(scales_[unit], zeros_[unit], params_.scales);
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = weights(codes_[kStep % 2][i * kWords / 4][unit], entries_[unit], i);
      sums_.add_products(unit, pairs, b_[kStep % 2]);
    }
  }

  __device__ __forceinline__ void finish() { decoder_.finish(scaling()); }

 private:
  __device__ auto scaling() {
    return [&](float factor) JAXGEMM_INLINE { sums_.scale_rows([&](uint32_t) { return factor; }); };
  }

  static constexpr DType kType = kConfig.type;
  using Pair = ptx::Pair<kType>;
  using Decoder = PackedDecoder<kType>;
  static constexpr int kUnits = Sums::kRowUnits, kScalesOffset = kConfig.scales_offset();
  static constexpr int kCodesInByte = kConfig.codes == Codes::kPacked ? 2 : 1;
  static constexpr int kWords = 2 / kCodesInByte;  // of a unit's step
  static_assert(kUnits == 4 && kConfig.tile.m == kMixedRows && kConfig.warp_columns() == 1);

  static constexpr __device__ OperandTile tile() { return code_tile<kConfig>(kIsKMajor); }

  // Pair `i` of a unit, as Fragments counts them.
  __device__ uint32_t weights(uint32_t word, const PairEntry<kType>& entry, int i) const {
    const int row = i % 2;
    if constexpr (kKind == kE4M3Kind) {
      const uint32_t halves = e4m3_values(word >> 8 * row);
      const float2 values = ptx::Pair<DType::kF16>::to_floats(halves);
      return kType == DType::kF16 ? halves : ptx::round_pair<kType>(values.x, values.y);
    } else {
      return decoder_.template weights<kKind, 8 / kCodesInByte>(word, entry.spread(row), row,
                                                                kCodesInByte == 2 && i / 2);
    }
  }

  WarpPlace<kConfig> place_;
  Sums& sums_;
  const CodeParams& params_;
  Decoder decoder_;
  FragmentReader<kType, false> columns_;
  uint32_t row_, own_;
  uint32_t codes_[2][kWords][kUnits], b_[2][Sums::kColumnUnits][4];
  uint2 scales_[kUnits];
  uint32_t zeros_[kUnits];
  PairEntry<kType> entries_[kUnits];
};

// Calls `body(kind, is_k_major, granule)` with the constants that suit the codes.
template <ThreadblockConfig kConfig, class Body>
__device__ __forceinline__ void with_code_form(const CodeParams& params, Body body) {
  constexpr Constant<kLeastGranule> kFine;
  if constexpr (kConfig.codes == Codes::kBytes) {
    with_constant<0, 2>(params.form.k_major, [&](auto k_major) JAXGEMM_INLINE {
      if (params.code_type == DType::kE4M3) return body(Constant<kE4M3Kind>{}, k_major, kFine);
      body(Constant<PackedKind::kOneTerm>{}, k_major, kFine);
    });
  } else {
    constexpr Constant<0> kAcrossK;
    const auto with_granule = [&](auto kind) JAXGEMM_INLINE {
      if (1 << params.granule_shift >= kTileK) return body(kind, kAcrossK, Constant<kTileK>{});
      body(kind, kAcrossK, kFine);
    };
    if constexpr (kConfig.type == DType::kBF16) {
      if (params.code_type == DType::kE2M1)
        return body(Constant<PackedKind::kMicroscaled>{}, kAcrossK, kFine);
      if (params.form.math == ScaleMath::kTwoTerms)
        return with_granule(Constant<PackedKind::kTwoTerms>{});
    }
    with_granule(Constant<PackedKind::kOneTerm>{});
  }
}

// The scale that is the same along K, and so multiplies the sums of a narrow operand's row.
template <ThreadblockConfig kConfig>
__device__ __forceinline__ void scale_sums(const CodeParams& codes, const Pass& pass,
                                           MmaSums<kConfig>& sums) {
  const SumScale& scale = codes.sum_scale;
  if (!scale.is_present()) return;
  const uintptr_t matrix = scale.matrix(pass.member, pass.outer);
  const uint32_t first_row = pass.row + WarpPlace<kConfig>().row;
  const auto scale_by = [&](DType type) JAXGEMM_INLINE {
    sums.scale_rows(
        [&](uint32_t row) { return load_scale(matrix, type, scale.index(first_row + row)); });
  };
  // With the type known, all the loads are under way together.
  if (scale.source.tensor.dtype == DType::kE8M0) return scale_by(DType::kE8M0);
  with_constant<0, kResultTypes>(static_cast<int>(scale.source.tensor.dtype),
                                 [&](auto type) JAXGEMM_INLINE { scale_by(DType(int{type})); });
}

}  // namespace jaxgemm
