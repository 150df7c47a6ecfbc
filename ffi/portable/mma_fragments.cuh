// Reads mma's operands from a swizzled stage, in units of 16 rows or columns by 32 bytes of K.
//
// A unit is four words: the two halves of its rows, by the two halves of its K. For int8 the halves
// of its rows are the even and the odd ones, since a transposing load moves bytes in pairs.
#pragma once

#include "codes/fragments.cuh"
#include "portable/operand_tile.h"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"

namespace jaxgemm {

inline constexpr int kUnitRows = 16, kUnitBytes = 32;

// As mma's a, a unit's words run down the rows first. As b they run along K first, and are then two
// operands of 8 columns.
template <DType kType, bool kIsA>
class FragmentReader {
 public:
  // `offset` is the operand's in a stage, and `first` the warp's first row of it.
  __device__ FragmentReader(OperandTile tile, uint32_t offset, uint32_t first) : tile_(tile) {
    const uint32_t lane = ptx::fresh_thread_index() % kWarpThreads, word = lane / 8, row = lane % 8;
    if (tile.k_major) {
      const uint32_t line = kBytes == 1 ? 2 * row + row_half(word) : row + 8 * row_half(word);
      own_ = tile.swizzled(first + line, k_half(word) * kVectorBytes);
    } else if (kBytes == 1) {
      own_ = tile.swizzled(word / 2 * 16 + row / 2 * 4 + word % 2 * 2 + row % 2, first);
    } else if (kBytes == 2) {
      own_ = tile.swizzled(row + 8 * k_half(word), (first + 8 * row_half(word)) * kBytes);
    } else {
      own_ = tile.swizzled(lane % 4, (first + lane / 4) * kBytes);
    }
    own_ += offset;
  }

  template <int kUnits>
  __device__ __forceinline__ void read(uint32_t stage, int step,
                                       uint32_t (&units)[kUnits][4]) const {
    if (tile_.k_major) {
#pragma unroll
      for (int i = 0; i < kUnits; ++i)
        ptx::load_matrices(stage + tile_.moved(own_, i * kUnitRows, step * kUnitBytes), units[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kUnits; ++i) read_across_k(stage, step, i, units[i]);
    }
    if constexpr (kType == DType::kF32) {
      for (auto& unit : units) {
        for (uint32_t& word : unit) word = ptx::round_to_tf32(word);
      }
    }
  }

 private:
  static constexpr int kBytes = bytes_of(kType), kUnitDepth = kUnitBytes / kBytes;

  static constexpr __device__ uint32_t row_half(uint32_t word) {
    return kIsA ? word % 2 : word / 2;
  }
  static constexpr __device__ uint32_t k_half(uint32_t word) { return kIsA ? word / 2 : word % 2; }

  __device__ __forceinline__ void read_across_k(uint32_t stage, int step, int unit,
                                                uint32_t (&words)[4]) const {
    const auto at = [&](int k, int row) {
      return stage + tile_.moved(own_, step * kUnitDepth + k, (unit * kUnitRows + row) * kBytes);
    };
    if constexpr (kBytes == 2) {
      ptx::load_matrices_transposed(at(0, 0), words);
    } else if constexpr (kBytes == 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words[i] = ptx::load_shared<uint32_t>(at(4 * k_half(i), 8 * row_half(i)));
    } else {
      uint32_t pairs[4];  // each has two k of two rows
      ptx::load_matrices_transposed(at(0, 0), pairs);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = __byte_perm(pairs[2 * k_half(i)], pairs[2 * k_half(i) + 1],
                               row_half(i) ? 0x7531 : 0x6420);
      }
    }
  }

  OperandTile tile_;
  uint32_t own_;
};

}  // namespace jaxgemm
