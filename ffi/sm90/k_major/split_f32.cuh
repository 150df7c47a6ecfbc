// The mainloop and the finisher of split f32. A row of a stage holds 32 high terms and then their
// low ones.
//
// The tensor cores truncate, so each step's product of the high terms is summed from zero and then
// added with rounding. The two cross products are too small for that to matter.
#pragma once

#include "sm90/k_major/params.h"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class SplitMainloop {
 public:
  __device__ SplitMainloop(const KMajorParams&, StageDescriptors first, uint32_t,
                           StageReleaser<kTile.loader> releaser)
      : first_(first), releaser_(releaser) {}

  __device__ __forceinline__ void start(Accumulators<kTile>& acc, Pipeline& pipeline,
                                        uint32_t steps, const Tile& tile, auto /*meanwhile*/) {
    Accumulators<kTile> high{}, cross{};
    acc.for_each([](float& sum) { sum = 0; });
    cross.pin();
    uint32_t running = 0;
    with_constant<1, kTile.b_panels() + 1>(tile.panels(), [&](auto panels) JAXGEMM_INLINE {
      uint32_t step = 0;
#pragma unroll 1
      do {
        pipeline.wait_until_full();
        const auto a = first_.a.plus(pipeline.offset()), b = first_.b.plus(pipeline.offset());
        high.pin();
        ptx::wgmma_fence();
        multiply<panels>(high, a, b, false);
        ptx::wgmma_commit();
        multiply<panels>(cross, a, b.plus(kTermBytes), true);
        multiply<panels>(cross, a.plus(kTermBytes), b, true);
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>();
        high.pin();
        if (step > 0) releaser_.release(running);
#pragma unroll
        for (int i = 0; i < kSums; ++i) acc.sums[0][i] += high.sums[0][i];
        running = pipeline.stage();
        pipeline.advance();
      } while (++step < steps);
      ptx::wgmma_wait<0>();
      cross.pin();
    });
    releaser_.release(running);
#pragma unroll
    for (int i = 0; i < kSums; ++i)
      acc.sums[0][i] = fmaf(cross.sums[0][i], 1 / kLowTermFactor, acc.sums[0][i]);
  }

  __device__ void finish(Accumulators<kTile>&) const {}

 private:
  static constexpr int kSums = Accumulators<kTile>::kPerSlab, kTermBytes = kSwizzleBytes / 2;

  template <int kPanels>
  static __device__ __forceinline__ void multiply(Accumulators<kTile>& to, ptx::WgmmaDescriptor a,
                                                  ptx::WgmmaDescriptor b, bool accumulate) {
#pragma unroll
    for (int k = 0; k < kTermBytes; k += 2 * kInstructionK)
      ptx::wgmma<kPanels * kPanel, DType::kF16, false, false>(
          to.sums[0], a.plus(k).bits(), b.plus(k).bits(), accumulate || k > 0);
  }

  StageDescriptors first_;
  StageReleaser<kTile.loader> releaser_;
};

// Undoes the shifts of split f32, and flags the tile if any of its sums is in doubt.
template <TileConfig kTile>
class SplitFinisher : public PlainFinisher {
 public:
  __device__ SplitFinisher(const KMajorParams& params, const Tile& tile, uint32_t first_row)
      : PlainFinisher(params, tile, first_row), params_(params), first_row_(first_row) {}

  __device__ __forceinline__ void prepare(const Tile& tile) {
    flag_ = &params_.split.flags.at(tile.batch, tile.row, tile.column);
    const OuterIndex outer = params_.loader.outer.in_result(tile.batch);
    // A line past the edge counts as all zeros, which are never in doubt.
    const auto read = [&](const LineNotes& notes, uint32_t line, uint32_t end, int& shift,
                          float& doubt) {
      const LineNote note = line < min(end, notes.count) ? notes.matrix(outer)[line] : LineNote{};
      shift = note.shift(), doubt = note.doubt();
    };
#pragma unroll
    for (int i = 0; i < 2; ++i)
      read(params_.split.a, tile.row + first_row_ + lane_index() / 4 + 8 * i, ~0u, row_shifts_[i],
           row_doubts_[i]);
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      read(params_.split.b, tile.column + i * kColumnUnit + lane_index(),
           tile.column + tile.columns, shifts_[i], doubts_[i]);
  }

  __device__ __forceinline__ void finish_slice(Accumulators<kTile>& acc, const Tile&) const {
    bool is_in_doubt = false;
    for_own_columns<kTile>([&](OwnColumn column) JAXGEMM_INLINE {
      const int shift = column.of(shifts_);
      const float doubt = column.of(doubts_);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float& sum = acc.sums[0][i ? column.bottom() : column.top()];
        is_in_doubt |= fabsf(sum) < doubt + row_doubts_[i];
        sum = shifted(sum, -shift - row_shifts_[i]);
      }
    });
    if (is_in_doubt) *flag_ = 1;
  }

 private:
  static_assert(kTile.m == kExactTile && kTile.widest == kExactTile);
  static constexpr int kUnits = kTile.widest / kColumnUnit;

  const KMajorParams& params_;
  uint32_t first_row_;
  uint32_t* flag_;
  int row_shifts_[2], shifts_[kUnits];
  float row_doubts_[2], doubts_[kUnits];
};

}  // namespace jaxgemm
