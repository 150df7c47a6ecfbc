// Reads a warp's 16 rows of a stage of f32 as wgmma's register operand, with no bank conflict.
//
// In a swapped tile a thread gets two neighbouring rows, which its epilogue stores as a pair. Some
// lanes load their words in another order to land on other banks, and `sort` undoes that.
#pragma once

#include "device/thread_index.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

inline constexpr int kStageInstructions = 4;
// For each instruction: a thread's first row and its second, then the same in the later half of K.
using StageFragments = uint32_t[kStageInstructions][4];

template <bool kHasNeighbours>
class StageReader {
 public:
  // `warp` counts within the tile.
  __device__ StageReader(bool is_k_major, uint32_t warp)
      : is_k_major_(kHasNeighbours && is_k_major) {
    const uint32_t lane = lane_index(), group = lane_group(), k = lane_in_group();
    if (is_k_major_) {
      // Every other row meets only half of the banks, so the later ones start on the other half.
      const uint32_t line = lane % 8;
      offset_ = swizzled_piece(warp * kWarpRows + 2 * line + lane / 8 % 2, lane / 16 ^ line / 4);
      starts_late_ = group >= 4;
    } else {
      // Neighbouring lines of K share their banks, so the odd lanes start four lines on.
      const uint32_t byte =
          (warp % 2 * kWarpRows + group * (kHasNeighbours ? 2 : 1)) * sizeof(float);
      offset_ = warp / 2 * kPanelBytes / 2 + swizzled_piece(k + k % 2 * 4, byte / kVectorBytes) +
                byte % kVectorBytes;
      starts_late_ = k % 2;
    }
  }

  __device__ __forceinline__ void load(uint32_t operand, StageFragments& words) const {
    if (is_k_major_) {
#pragma unroll
      for (int i = 0; i < kStageInstructions; ++i)
        ptx::load_matrices(operand + (offset_ ^ i * 2 * kVectorBytes), words[i]);
      return;
    }
#pragma unroll
    for (int half = 0; half < 2 * kStageInstructions; ++half) {
      uint32_t* rows = words[half / 2] + half % 2 * 2;
      const uint32_t lines = operand + half / 2 * kRowPieces * kSwizzleBytes;
      const uint32_t own = offset_ ^ half % 2 * swizzled_piece(4, 0);
      if constexpr (kHasNeighbours) {
        const uint2 both = ptx::load_shared<uint2>(lines + own);
        rows[0] = both.x, rows[1] = both.y;
      } else {
        rows[0] = ptx::load_shared<uint32_t>(lines + own);
        rows[1] = ptx::load_shared<uint32_t>(lines + (own ^ 8 * sizeof(float)));
      }
    }
  }

  __device__ __forceinline__ void sort(const StageFragments& words, StageFragments& sorted) const {
#pragma unroll
    for (int i = 0; i < 4 * kStageInstructions; ++i)
      sorted[i / 4][i % 4] = starts_late_ ? words[i / 4][i % 4 ^ 2] : words[i / 4][i % 4];
  }

 private:
  bool is_k_major_, starts_late_;
  uint32_t offset_;
};

}  // namespace jaxgemm
