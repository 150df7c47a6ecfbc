// The first of two moves that bring a misaligned operand into a stage: asynchronous copies of the
// aligned 16-byte pieces that cover each row. Eight go where the row belongs, and a ninth to the
// spill area. PanelShifter then slides the row into place.
//
// Rows 8 apart are equally misaligned. Warp w takes rows 2w and 2w + 1 of every 8.
#pragma once

#include "device/thread_index.cuh"
#include "ptx/memory.cuh"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {

template <Major kMajor, int kMostPanels>
class PanelCopier {
 public:
  __device__ PanelCopier(const OperandParams& operand, uint32_t warp)
      : rows_(operand.rows), cache_policy_(operand.cache_policy), warp_(warp) {}

  // Moves to any step of the tile whose first row or column is `first`.
  __device__ void seek(uint32_t first, uint32_t panels, const KCursor<>& cursor,
                       int64_t to_twin = 0) {
    const uintptr_t matrix = rows_.row(cursor.outer, 0) + to_twin;
    const uint32_t top = kKMajor ? first : cursor.k, left = kKMajor ? cursor.k : first;
    excess_ = (matrix + (kKMajor ? top * rows_.pitch : 0)) % kVectorBytes;
    reach_ = min_of<uint32_t>((kKMajor ? rows_.count : rows_.length) - first, panels * kPanel);
#pragma unroll
    for (int duty = 0; duty < kDuties; ++duty) {
      const uintptr_t start =
          matrix + (top + row(duty)) * rows_.pitch + uintptr_t{left} * kElementBytes;
      from_start_[duty] = piece(duty) * kVectorBytes - static_cast<int>(start % kVectorBytes);
      from_[duty] = start + from_start_[duty];
    }
  }

  // The distance of the tile's first row from alignment.
  __device__ uint32_t excess() const { return excess_; }

  // Copies the step at `k`, and moves on to the next.
  __device__ void copy(uint32_t to, uint32_t spill, uint32_t k) {
    const uint32_t k_left = (kKMajor ? rows_.length : rows_.count) - k;
    // A piece reaches up to 7 elements past its row, which is harmless until the matrix ends.
    if (k_left >= kTileK + kVectorBytes / kElementBytes) {
      copy_pieces<false>(to, spill, kTileK);
    } else {
      copy_pieces<true>(to, spill, min_of<uint32_t>(k_left, kTileK));
    }
#pragma unroll
    for (uintptr_t& from : from_) from += kTileK * (kKMajor ? kElementBytes : rows_.pitch);
  }

 private:
  static constexpr bool kKMajor = kMajor == Major::kK;
  static constexpr int kElementBytes = 2, kHalf = kPanel / 2;
  // A thread's duties: a piece of an even row, one of an odd row, and in half the warp a spill.
  static constexpr int kDuties = 3, kSpill = 2;

  __device__ uint32_t row(int duty) const {
    return 2 * warp_ + (duty == kSpill ? lane_index() % 2 + lane_index() / 2 * 8
                                       : duty + lane_index() / kRowPieces * 8);
  }
  static __device__ int piece(int duty) {
    return duty == kSpill ? kRowPieces : lane_index() % kRowPieces;
  }

  // With `kExact`, nothing past a row's end is read and zeros take its place, as the edge of K
  // needs. Past the edge of M or N, whatever the stage held will do.
  template <bool kExact>
  __device__ void copy_pieces(uint32_t to, uint32_t spill, int depth) const {
#pragma unroll
    for (int panel = 0; panel < kMostPanels; ++panel) {
      const int reach = reach_ - panel * kPanel;
      if (panel > 0 && reach <= 0) break;
      const int rows = kKMajor ? reach : depth;
      const int row_bytes = (kKMajor ? depth : reach) * kElementBytes;
      const int64_t panel_offset = panel * kPanel * (kKMajor ? rows_.pitch : kElementBytes);
      const auto copy_piece = [&](int duty, int half, uint32_t address) {
        const uintptr_t from = from_[duty] + panel_offset + half * kHalf * rows_.pitch;
        const bool is_live =
            (!kKMajor && !kExact) || static_cast<int>(row(duty)) + half * kHalf < rows;
        const int bytes = row_bytes - from_start_[duty];
        if constexpr (kExact) {
          ptx::copy_async_16(address, from, is_live ? max(0, min(bytes, kVectorBytes)) : 0);
        } else if (is_live && (kKMajor || bytes > 0)) {
          ptx::copy_async_whole(address, from, cache_policy_);
        }
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        copy_piece(i % 2, i / 2,
                   to + panel * kPanelBytes + i / 2 * kPanelBytes / 2 +
                       swizzled_piece(row(i % 2), piece(0)));
      }
      // The ninth piece of an MN-major row is the first of the next panel's.
      const bool runs_on = !kKMajor && reach > kPanel;
      if (!runs_on && lane_index() < kWarpRows) {
        copy_piece(kSpill, 0, spill + panel * kSpillBytes + row(kSpill) * kVectorBytes);
      }
    }
  }

  const Rows& rows_;
  uint64_t cache_policy_;
  uint32_t warp_, excess_;
  int reach_;  // the tile's rows or columns that lie inside the matrix
  uintptr_t from_[kDuties];
  int from_start_[kDuties];  // how far each piece lies past its row's first element in the panel
};

}  // namespace jaxgemm
