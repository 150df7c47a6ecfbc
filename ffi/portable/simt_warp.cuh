// A warp's part of a tile without tensor cores: outer products of words, by FMA or by dp4a.
//
// Whatever an operand's layout, its stage has a line of words for each k, or each four k of int8.
// Lanes stand 4 by 8, and each has squares of 4 x 4 sums, one in every 16 rows and 32 columns.
#pragma once

#include "device/thread_index.cuh"
#include "portable/mainloop.cuh"
#include "portable/operand_tile.h"
#include "ptx/pair.cuh"

namespace jaxgemm {

template <ThreadblockConfig kConfig>
struct SimtSums {
  static constexpr int kRows = kConfig.warp.m / 4, kColumns = kConfig.warp.n / 8;
  using Sum = std::conditional_t<kConfig.sum_type == DType::kI32, int, float>;

  Sum sums[kRows][kColumns] = {};

  static __device__ uint32_t own_row() { return lane_index() / 8 * 4; }
  static __device__ uint32_t own_column() { return lane_index() % 8 * 4; }

  template <int kSlab>
  __device__ __forceinline__ void store_slab(uint32_t slab) const {
    constexpr int kPitch = kConfig.slab_pitch();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        // One by one, since a wide store would tie the sums to registers on the operands' banks.
        ptx::store_shared(slab + ((own_row() + i) * kPitch + own_column() + j / 4 * 32 + j % 4) * 4,
                          reinterpret_cast<const uint32_t&>(sums[4 * kSlab + i][j]));
      }
    }
  }
};

template <ThreadblockConfig kConfig>
class SimtWarp {
 public:
  using Sums = SimtSums<kConfig>;
  static constexpr int kSteps = kConfig.word_lines();

  __device__ SimtWarp(Sums& sums, OperandTile, OperandTile) : sums_(sums) {}

  // For RegisterLoader.
  static __device__ auto store(OperandTile tile, uint32_t offset, int) {
    return [=](uint32_t stage, uint32_t line, uint32_t byte, uint4 chunk) {
      store_chunk(tile, stage + offset, line, byte, chunk);
    };
  }

  template <int kStep>
  __device__ __forceinline__ void read(uint32_t stage) {
    constexpr int kM = kConfig.tile.m, kN = kConfig.tile.n, kOffset = kConfig.columns_offset();
    read_quads(stage + at(kM, kStep, place_.row + Sums::own_row()), 16, a_[kStep % 2]);
    read_quads(stage + kOffset + at(kN, kStep, place_.column + Sums::own_column()), 32,
               b_[kStep % 2]);
  }

  template <int kStep>
  __device__ __forceinline__ void multiply() {
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i) {
#pragma unroll
      for (int turn = 0; turn < Sums::kColumns; ++turn) {
        const int j = i % 2 ? Sums::kColumns - 1 - turn : turn;
        const uint32_t a = a_[kStep % 2][i], b = b_[kStep % 2][j];
        auto& sum = sums_.sums[i][j];
        if constexpr (kType == DType::kI8) {
          sum = __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
        } else {
          sum = fmaf(__uint_as_float(a), __uint_as_float(b), sum);
        }
      }
    }
  }

 private:
  static constexpr DType kType = kConfig.type;

  static __device__ uint32_t at(uint32_t free, uint32_t line, uint32_t word) {
    return line * (4 * free + kVectorBytes) + 4 * word;
  }

  template <int kWords>
  static __device__ void read_quads(uint32_t address, int spacing, uint32_t (&words)[kWords]) {
#pragma unroll
    for (int i = 0; i < kWords; i += 4)
      reinterpret_cast<uint4&>(words[i]) = ptx::load_shared<uint4>(address + i * spacing);
  }

  static __device__ __forceinline__ void store_chunk(OperandTile tile, uint32_t operand,
                                                     uint32_t line, uint32_t byte, uint4 chunk) {
    constexpr int kSpread = is_16_bit(kType) ? 2 : 1;
    alignas(kVectorBytes) uint32_t words[4 * kSpread] = {chunk.x, chunk.y, chunk.z, chunk.w};
    if constexpr (is_16_bit(kType)) {
#pragma unroll
      for (int i = 3; i >= 0; --i)
        reinterpret_cast<float2&>(words[2 * i]) = ptx::Pair<kType>::to_floats(words[i]);
    }
    const uint32_t first = byte / 4 * kSpread;
    if (tile.k_major) {
#pragma unroll
      for (int i = 0; i < 4 * kSpread; ++i)
        ptx::store_shared(operand + at(tile.free, first + i, line), words[i]);
    } else if constexpr (kType == DType::kI8) {
#pragma unroll
      for (int i = 0; i < kVectorBytes; ++i) {
        *ptx::shared_pointer<uint8_t>(operand + at(tile.free, line / 4, byte + i) + line % 4) =
            words[i / 4] >> i % 4 * 8;
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4 * kSpread; i += 4)
        ptx::store_shared(operand + at(tile.free, line, first + i),
                          reinterpret_cast<const uint4&>(words[i]));
    }
  }

  WarpPlace<kConfig> place_;
  Sums& sums_;
  alignas(kVectorBytes) uint32_t a_[2][Sums::kRows], b_[2][Sums::kColumns];
};

}  // namespace jaxgemm
