// Undoes the shifts of split f32, and flags the tile if any of its sums is in doubt.
#pragma once

#include "device/unroll.cuh"
#include "epilogue/accumulators.cuh"
#include "sm90/finisher.cuh"
#include "sm90/k_major/params.h"

namespace jaxgemm {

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
