// Takes a warp's sums through shared memory, so that one short loop finishes those of any
// instruction, and its stores run along the result's rows.
//
// Warps that shared K store several slabs at once, and each of those is added up by one of them.
#pragma once

#include <type_traits>

#include "epilogue/elements.cuh"
#include "portable/mainloop.cuh"
#include "portable/params.h"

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
        coefficients_(params.epilogue.coefficients(outer_)),
        turn_(turn),
        shared_(shared) {}

  template <class Sums>
  __device__ __forceinline__ void finish(const Sums& sums) const {
#pragma unroll 1
    for (uint32_t round = 0; round < kRounds; ++round) {
      with_constant<0, kRounds>(round, [&](auto own) JAXGEMM_INLINE {
        for_constants<kSlices>([&](auto i) JAXGEMM_INLINE {
          sums.template store_slab<decltype(own){} * kSlices + i>(slab_of(reader(i), place_.slice));
        });
      });
      synchronize();
      finish_slab(round);
      synchronize();
    }
  }

 private:
  static constexpr DType kSumType = kConfig.sum_type;
  using Value = std::conditional_t<kSumType == DType::kI32, uint32_t, float>;
  static constexpr bool kIsMixed = kConfig.codes != Codes::kNone;
  static constexpr int kRun = 8, kSlices = kConfig.warp_slices();
  static constexpr int kRows = kConfig.slab_rows(), kColumns = kConfig.warp.n;
  static constexpr int kPitch = kConfig.slab_pitch(), kSlabBytes = kConfig.slab_bytes();
  static constexpr int kRounds = kConfig.warp.m / kRows / kSlices,
                       kSlabRuns = kRows * kColumns / kRun;
  static_assert(kSlabRuns % kWarpThreads == 0);

  static __device__ void synchronize() { kSlices > 1 ? __syncthreads() : __syncwarp(); }
  __device__ bool is_transposed() const { return kIsMixed && params_.epilogue.is_transposed; }
  // The warp with that slice of this warp's part.
  __device__ uint32_t reader(uint32_t slice) const {
    return place_.index / kSlices * kSlices + slice;
  }
  __device__ uint32_t slab_of(uint32_t reader, uint32_t slice) const {
    return shared_ + (reader * kSlices + slice) * kSlabBytes;
  }

  __device__ __forceinline__ void read_run(uint32_t slice, PairPosition at,
                                           Value (&values)[kRun]) const {
    const uint32_t from =
        slab_of(reader(place_.slice), slice) + (at.row * kPitch + at.column) * bytes_of(kSumType);
    if constexpr (kSumType == DType::kF16) {
      const uint4 pairs = ptx::load_shared<uint4>(from);
      const uint32_t words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
#pragma unroll
      for (int i = 0; i < kRun; i += 2) {
        const float2 two = ptx::Pair<kSumType>::to_floats(words[i / 2]);
        values[i] = two.x, values[i + 1] = two.y;
      }
    } else if (is_transposed()) {
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        values[i] = ptx::load_shared<Value>(from + i * kPitch * sizeof(Value));
    } else {
      using Quad = std::conditional_t<kSumType == DType::kI32, uint4, float4>;
#pragma unroll
      for (int i = 0; i < kRun; i += 4) {
        const Quad quad = ptx::load_shared<Quad>(from + i * sizeof(Value));
        values[i] = quad.x, values[i + 1] = quad.y, values[i + 2] = quad.z, values[i + 3] = quad.w;
      }
    }
  }

  __device__ PairPosition in_slab(uint32_t run) const {
    return is_transposed() ? PairPosition{run * kRun % kRows, run * kRun / kRows}
                           : PairPosition{run * kRun / kColumns, run * kRun % kColumns};
  }

  // What lies past its group is placed outside the result.
  __device__ PairPosition in_result(uint32_t round, uint32_t run) const {
    const PairPosition at = in_slab(run);
    const uint32_t row = pass_.row + place_.row + (round * kSlices + place_.slice) * kRows + at.row;
    const uint32_t column = pass_.column + place_.column + at.column;
    const PairPosition place =
        is_transposed() ? PairPosition{column, row} : PairPosition{row, column};
    return {place.row < pass_.rows_end ? place.row : params_.epilogue.m(), place.column};
  }

  __device__ __forceinline__ void add_up_run(uint32_t run, Value (&values)[kRun]) const {
    read_run(0, in_slab(run), values);
#pragma unroll
    for (int slice = 1; slice < kSlices; ++slice) {
      Value terms[kRun];
      read_run(slice, in_slab(run), terms);
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] += terms[i];
    }
  }

  // Nothing hides a warp's waits here, so the usual case has all its runs under way at once.
  __device__ __forceinline__ void finish_slab(uint32_t round) const {
    const EpilogueParams& epilogue = params_.epilogue;
    if (__builtin_expect(turn_.is_first && turn_.is_last && epilogue.only_scales() &&
                             epilogue.d_alignment == kVectorBytes,
                         1)) {
      constexpr int kOwnRuns = kSlabRuns / kWarpThreads;
      Value values[kOwnRuns][kRun];
#pragma unroll
      for (int i = 0; i < kOwnRuns; ++i) add_up_run(lane_ + i * kWarpThreads, values[i]);
      const auto finish_as = [&]<class Sum>(Sum, auto type) JAXGEMM_INLINE {
#pragma unroll
        for (int i = 0; i < kOwnRuns; ++i) {
          Sum sums[kRun];
          convert(values[i], sums);
          Run<Sum, kRun, type> run(epilogue, outer_, in_result(round, lane_ + i * kWarpThreads),
                                   sums);
          epilogue.run<EpilogueLevel::kScaled>(run, coefficients_);
        }
      };
      if (kSumType == DType::kI32 && epilogue.d_type == DType::kI32)
        return finish_as(Value{}, Constant<static_cast<int>(DType::kF32)>{});
      return with_result_type(epilogue.d_type,
                              [&](auto type) JAXGEMM_INLINE { finish_as(0.0f, type); });
    }
#pragma unroll 1
    for (uint32_t run = lane_; run < kSlabRuns; run += kWarpThreads) finish_one(round, run);
  }

  __device__ __forceinline__ void finish_one(uint32_t round, uint32_t run) const {
    Value values[kRun];
    add_up_run(run, values);
    if (!turn_.is_first || !turn_.is_last) {
      Value* running = ptx::shared_pointer<Value>(shared_ + params_.memory.running_sums) +
                       (reader(place_.slice) * kRounds + round) * kSlabRuns * kRun + run;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        Value& sum = running[i * kSlabRuns];
        sum = values[i] = turn_.is_first ? values[i] : sum + values[i];
      }
      if (!turn_.is_last) return;
    }
    const PairPosition start = in_result(round, run);
    if (start.row >= params_.epilogue.m()) return;
    finish_run<EpilogueLevel::kFused>(params_.epilogue, outer_, coefficients_, start, values,
                                      pass_.member);
  }

  WarpPlace<kConfig> place_;
  uint32_t lane_ = ptx::fresh_thread_index() % kWarpThreads;
  const ThreadblockParams& params_;
  const Pass& pass_;
  OuterIndex outer_;
  Coefficients coefficients_;
  SliceTurn turn_;
  uint32_t shared_;
};

}  // namespace jaxgemm
