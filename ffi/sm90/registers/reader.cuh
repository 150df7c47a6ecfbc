// Reads a warp's 16 rows of a stage as wgmma's register operand, with no bank conflict.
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

template <TileConfig kTile>
class StageReader {
 public:
  // `warp` counts within the tile.
  __device__ StageReader(bool is_k_major, uint32_t warp)
      : is_k_major_(kHasNeighbours && is_k_major) {
    const uint32_t lane = lane_index(), group = lane_group(), k = lane_in_group();
    if (is_k_major_) {
      // Every other row meets only half of the banks, so the later lanes start on the other half.
      const uint32_t line = lane % 8, is_late = line / 4;
      const uint32_t second = lane / 8 % 2 ^ (kHasFloats ? 0 : is_late);
      const uint32_t half = lane / 16 ^ (kHasFloats ? is_late : 0);
      offset_ = swizzled_piece(warp * kWarpRows + 2 * line + second, half);
      first_ = group < 4 ? kSame : kOther;
    } else if (kHasFloats) {
      // Neighbouring lines of K share their banks, so the odd lanes start four lines on.
      const uint32_t byte = (warp % 2 * kWarpRows + group * (kHasNeighbours ? 2 : 1)) * 4;
      offset_ = warp / 2 * kPanelBytes / 2 + place(k + k % 2 * 4, byte);
      first_ = k % 2 == 0 ? kSame : kOther;
    } else {
      const uint32_t byte = (warp % kGroupWarps * kWarpRows + 2 * group) * 2;
      offset_ = warp / kGroupWarps * kPanelBytes + place(2 * k, byte);
      first_ = kLowHalves;
    }
    second_ = first_ ^ (is_k_major_ || kHasFloats ? kSame ^ kOther : kLowHalves ^ kHighHalves);
  }

  __device__ __forceinline__ void load(uint32_t operand, StageFragments& words) const {
    if (is_k_major_) {
#pragma unroll
      for (int i = 0; i < kStageInstructions; ++i)
        ptx::load_matrices(operand + (offset_ ^ i * 2 * kVectorBytes), words[i]);
      return;
    }
#pragma unroll
    for (int i = 0; i < kStageInstructions; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t* two = words[i] + 2 * half;
        if constexpr (!kHasFloats) {
          const uint32_t lines = operand + (2 * i + half) * kSwizzleBlock;
          two[0] = ptx::load_shared<uint32_t>(lines + offset_);
          two[1] = ptx::load_shared<uint32_t>(lines + (offset_ ^ kNextLine));
        } else if constexpr (kHasNeighbours) {
          const uint2 rows = ptx::load_shared<uint2>(operand + i * kSwizzleBlock +
                                                     (offset_ ^ half * 4 * kNextLine));
          two[0] = rows.x, two[1] = rows.y;
        } else {
#pragma unroll
          for (int row = 0; row < 2; ++row) {
            const uint32_t own = offset_ ^ half * 4 * kNextLine ^ row * 2 * kVectorBytes;
            two[row] = ptx::load_shared<uint32_t>(operand + i * kSwizzleBlock + own);
          }
        }
      }
    }
  }

  __device__ __forceinline__ void sort(const StageFragments& words, StageFragments& sorted) const {
    constexpr int kPartner = kHasFloats ? 2 : 1;
#pragma unroll
    for (int i = 0; i < 4 * kStageInstructions; ++i) {
      const uint32_t* own = words[i / 4];
      sorted[i / 4][i % 4] = __byte_perm(own[i % 4 & ~kPartner], own[i % 4 | kPartner],
                                         i & kPartner ? second_ : first_);
    }
  }

 private:
  static constexpr bool kHasFloats = kTile.element_bytes() == 4;
  static constexpr bool kHasNeighbours = kTile.swaps_operands();
  // What __byte_perm takes of two words.
  static constexpr uint32_t kSame = 0x3210, kOther = 0x7654;
  static constexpr uint32_t kLowHalves = 0x5410, kHighHalves = 0x7632;
  // The swizzle repeats after eight lines. Within those, this bit of a line flips two of an
  // address.
  static constexpr uint32_t kSwizzleBlock = kRowPieces * kSwizzleBytes;
  static constexpr uint32_t kNextLine = kSwizzleBytes | kVectorBytes;

  static __device__ uint32_t place(uint32_t line, uint32_t byte) {
    return swizzled_piece(line, byte / kVectorBytes) + byte % kVectorBytes;
  }

  bool is_k_major_;
  uint32_t offset_, first_, second_;
};

}  // namespace jaxgemm
