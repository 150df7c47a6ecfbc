// Takes a warp's sums through shared memory, so that one short loop finishes those of any
// instruction, and its stores run along the result's rows.
#pragma once

#include <type_traits>

#include "blocks/code_values.cuh"
#include "blocks/integer_epilogue.cuh"
#include "blocks/threadblock/params.h"
#include "blocks/threadblock/warp_place.cuh"

namespace jaxgemm {

// Where a pass stands among the slices of K that a block adds up itself.
struct SliceTurn {
  bool is_first, is_last;
};

template <ThreadblockConfig kConfig>
class StagedEpilogue {
 public:
  __device__ StagedEpilogue(const ThreadblockParams& params, const Pass& pass, SliceTurn turn,
                            uint32_t shared)
      : params_(params),
        pass_(pass),
        outer_(params.epilogue.outer(pass.output_batch)),
        turn_(turn),
        slab_(shared + place_.index * kSlabBytes),
        running_(shared + params.memory.running_sums) {}

  template <class Sums>
  __device__ __forceinline__ void finish(const Sums& sums) const {
#pragma unroll 1
    for (uint32_t slab = 0; slab < kSlabs; ++slab) {
      with_constant<0, kSlabs>(
          slab, [&](auto own) JAXGEMM_INLINE { sums.template store_slab<own>(slab_); });
      __syncwarp();
#pragma unroll 1
      for (uint32_t first = 0; first < kSlabPairs; first += kPairs * kWarpThreads)
        finish_pairs(slab, first + lane_index());
      __syncwarp();
    }
  }

 private:
  static constexpr DType kSumType = kConfig.sum_type;
  using Value = std::conditional_t<kSumType == DType::kI32, uint32_t, float>;
  static constexpr bool kIsMixed = kConfig.codes != Codes::kNone;
  static constexpr int kPairs = 4;
  static constexpr int kRows = kConfig.slab_rows(), kColumns = kConfig.warp.n;
  static constexpr int kPitch = kConfig.slab_pitch(), kSlabBytes = kConfig.slab_bytes();
  static constexpr int kSlabs = kConfig.warp.m / kRows, kSlabPairs = kRows * kColumns / 2;
  static_assert(kSlabPairs % (kPairs * kWarpThreads) == 0);

  __device__ bool is_transposed() const { return kIsMixed && params_.transposed; }

  // In the slab, of element 0 or 1 of a pair.
  __device__ PairPosition in_slab(uint32_t pair, uint32_t element) const {
    if (is_transposed()) return {2 * pair % kRows + element, 2 * pair / kRows};
    return {2 * pair / kColumns, 2 * pair % kColumns + element};
  }

  __device__ Value staged(PairPosition at) const {
    const uint32_t address = slab_ + (at.row * kPitch + at.column) * bytes_of(kSumType);
    if constexpr (kSumType == DType::kF16) {
      return __half2float(ptx::load_shared<__half>(address));
    } else {
      return ptx::load_shared<Value>(address);
    }
  }

  __device__ float scaled(float sum, uint32_t row) const {
    const CodeParams& codes = params_.codes;
    if constexpr (kConfig.codes == Codes::kPacked)
      sum = __fmul_rn(sum, IntegerCodes<kConfig.type>::sum_factor(codes.code_type));
    const ScaleSource& source = codes.sum_scale;
    if (!source.tensor.present) return sum;
    const int64_t index = source.outer.offset(pass_.outer) +
                          codes.sum_block(min(row, codes.rows - 1)).quotient * source.fine_stride;
    return __fmul_rn(
        sum, load_scale(source.tensor.address_of(pass_.member), source.tensor.dtype, index));
  }

  __device__ __forceinline__ void finish_pairs(uint32_t slab, uint32_t first) const {
    const uint32_t row = pass_.row + place_.row + slab * kRows;
    const uint32_t column = pass_.column + place_.column;
    Value values[2 * kPairs];
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) {
      const PairPosition at = in_slab(first + i / 2 * kWarpThreads, i % 2);
      values[i] = staged(at);
      if constexpr (kIsMixed) values[i] = scaled(values[i], row + at.row);
    }
    if (!turn_.is_first || !turn_.is_last) {
      const uint32_t own = (place_.index * kSlabs + slab) * kSlabPairs + first;
      Value* running = ptx::shared_pointer<Value>(running_) + 2 * own;
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        Value& sum = running[i / 2 * 2 * kWarpThreads + i % 2];
        sum = values[i] = turn_.is_first ? values[i] : sum + values[i];
      }
      if (!turn_.is_last) return;
    }
    const auto locate = [&](int pair) {
      const PairPosition at = in_slab(first + pair * kWarpThreads, 0);
      return is_transposed() ? PairPosition{column + at.column, row + at.row}
                             : PairPosition{row + at.row, column + at.column};
    };
    const EpilogueParams& output = params_.epilogue;
    if constexpr (kSumType == DType::kI32) {
      finish_integers(output, outer_, locate, values);
    } else {
      const ElementEpilogue<kPairs, decltype(locate)> epilogue(output, outer_,
                                                               output.combination(outer_), locate);
      epilogue.combine(values, pass_.member);
      if (output.only_saves) return;
      // The activated gate waits in the result.
      if (pass_.member == 0) {
        activate(output.activation, values);
      } else {
        epilogue.multiply_by_result(values);
      }
      epilogue.write(values);
    }
  }

  WarpPlace<kConfig> place_;
  const ThreadblockParams& params_;
  const Pass& pass_;
  OuterIndex outer_;
  SliceTurn turn_;
  uint32_t slab_, running_;
};

}  // namespace jaxgemm
