// A warp's part of a tile on mma.sync.
#pragma once

#include "portable/loaders.cuh"
#include "portable/mma_fragments.cuh"
#include "portable/warp_place.cuh"

namespace jaxgemm {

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
  template <class Factor>
  __device__ __forceinline__ void scale_rows(Factor factor) {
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
