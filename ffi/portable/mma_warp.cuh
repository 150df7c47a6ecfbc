// A warp's part of a tile on mma.sync.
#pragma once

#include "codes/fragments.cuh"
#include "portable/loaders.cuh"
#include "portable/mainloop.cuh"
#include "ptx/mma.cuh"

namespace jaxgemm {

// Reads mma's operands from a swizzled stage, in units of 16 rows or columns by 32 bytes of K.
//
// A unit is four words: the two halves of its rows, by the two halves of its K. For int8 the halves
// of its rows are the even and the odd ones, since a transposing load moves bytes in pairs.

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

template <ThreadblockConfig kConfig>
struct MmaSums {
  static constexpr int kRowUnits = kConfig.warp.m / kUnitRows;
  static constexpr int kColumnUnits = kConfig.warp.n / kUnitRows;

  ptx::MmaSum<kConfig.sum_type> sums[kRowUnits][2 * kColumnUnits] = {};

  __device__ __forceinline__ void add_products(int row_unit, const uint32_t* a,
                                               const uint32_t (&b)[kColumnUnits][4]) {
#pragma unroll
    for (int i = 0; i < 2 * kColumnUnits; ++i) {
      // Back and forth, so that each instruction shares an operand with the one before.
      const int j = row_unit % 2 ? 2 * kColumnUnits - 1 - i : i;
      ptx::mma<kConfig.type>(sums[row_unit][j], a, b[j / 2] + j % 2 * 2);
    }
  }

  // The thread's first or second row of a unit.
  static __device__ uint32_t own_row(int half) {
    constexpr bool kHasNeighbours = kConfig.type == DType::kI8 || kConfig.widens_in_registers();
    return kHasNeighbours ? 2 * lane_group() + half : lane_group() + 8 * half;
  }

  // By `factor(row)`, where rows count from the warp's first.
  __device__ __forceinline__ void scale_rows(auto factor) {
#pragma unroll
    for (int i = 0; i < 2 * kRowUnits; ++i) {
      const float scale = factor(i / 2 * kUnitRows + own_row(i % 2));
#pragma unroll
      for (int j = 0; j < 4 * kColumnUnits; ++j) {
        float& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
        sum = __fmul_rn(sum, scale);
      }
    }
  }

  template <int kSlab>
  __device__ __forceinline__ void store_slab(uint32_t slab) const {
    constexpr bool kIsInt8 = kConfig.type == DType::kI8;
    constexpr int kPitch = kConfig.slab_pitch(), kBytes = bytes_of(kConfig.sum_type);
#pragma unroll
    for (int j = 0; j < 2 * kColumnUnits; ++j) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t column =
            kIsInt8 ? j / 2 * 16 + 4 * lane_in_group() + j % 2 * 2 : 8 * j + 2 * lane_in_group();
        const uint32_t to = slab + (own_row(half) * kPitch + column) * kBytes;
        const auto& own = sums[kSlab];
        if constexpr (kIsInt8) {
          const int i = 2 * half + j % 2;
          ptx::store_shared(to, __int_as_float(own[j & ~1][i]), __int_as_float(own[j | 1][i]));
        } else if constexpr (kBytes == 2) {
          ptx::store_shared(to, own[j][half]);
        } else {
          ptx::store_shared(to, own[j][2 * half], own[j][2 * half + 1]);
        }
      }
    }
  }
};

template <ThreadblockConfig kConfig>
class MmaWarp {
 public:
  using Sums = MmaSums<kConfig>;
  static constexpr int kSteps = kConfig.depth * bytes_of(kConfig.type) / kUnitBytes;

  __device__ MmaWarp(Sums& sums, OperandTile rows, OperandTile columns)
      : sums_(sums),
        rows_(rows, 0, place_.row),
        columns_(columns, kConfig.columns_offset(), place_.column) {}

  // For the loaders.
  static __device__ SwizzledStore store(OperandTile tile, uint32_t offset, int) {
    return {tile, offset};
  }

  template <int kStep>
  __device__ __forceinline__ void read(uint32_t stage) {
    rows_.read(stage, kStep, a_[kStep % 2]);
    columns_.read(stage, kStep, b_[kStep % 2]);
  }

  template <int kStep>
  __device__ __forceinline__ void multiply() {
#pragma unroll
    for (int i = 0; i < Sums::kRowUnits; ++i)
      sums_.add_products(i, a_[kStep % 2][i], b_[kStep % 2]);
  }

 private:
  WarpPlace<kConfig> place_;
  Sums& sums_;
  FragmentReader<kConfig.type, true> rows_;
  FragmentReader<kConfig.type, false> columns_;
  uint32_t a_[2][Sums::kRowUnits][4], b_[2][Sums::kColumnUnits][4];
};

}  // namespace jaxgemm
