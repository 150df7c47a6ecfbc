// A warp's part of a tile on WMMA, whose fragments are opaque and whose stages cannot be swizzled.
#pragma once

#include <mma.h>

#include "portable/mainloop.cuh"
#include "portable/operand_tile.h"

namespace jaxgemm {

namespace wmma = nvcuda::wmma;

// Padded lines. A fragment must start on 32 bytes, so those that are only 16 bytes across K lie in
// panels of their own.
struct WmmaTile {
  OperandTile tile;
  int fragment_rows;

  __device__ bool has_panels() const { return !tile.k_major && fragment_rows == 8; }
  __device__ uint32_t pitch() const {
    return has_panels() ? kVectorBytes : tile.line_bytes() + kVectorBytes;
  }
  __device__ uint32_t offset(uint32_t line, uint32_t byte) const {
    return line * pitch() + (has_panels() ? byte * (tile.depth + 2) : byte);
  }

  __device__ void load(auto& fragment, uint32_t address, uint32_t row, uint32_t k) const {
    address += tile.k_major ? offset(row, k * sizeof(half)) : offset(k, row * sizeof(half));
    wmma::load_matrix_sync(fragment, ptx::shared_pointer<half>(address), pitch() / sizeof(half));
  }
};

template <ThreadblockConfig kConfig>
struct WmmaSums {
  static constexpr int kM = kConfig.wmma.m, kN = kConfig.wmma.n;
  static constexpr int kRows = kConfig.warp.m / kM, kColumns = kConfig.warp.n / kN;
  using Sum = std::conditional_t<kConfig.sum_type == DType::kF16, half, float>;

  wmma::fragment<wmma::accumulator, kM, kN, kInstructionK, Sum> sums[kRows][kColumns];

  __device__ WmmaSums() {
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i)
      wmma::fill_fragment(sums[i / kColumns][i % kColumns], Sum(0.0f));
  }

  template <int kSlab>
  __device__ __forceinline__ void store_slab(uint32_t slab) const {
    constexpr int kSlabFragments = kConfig.slab_rows() / kM, kPitch = kConfig.slab_pitch();
    static_assert(kN * sizeof(Sum) % 32 == 0 || kSlabFragments == 1);
#pragma unroll
    for (int i = 0; i < kSlabFragments; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        wmma::store_matrix_sync(ptx::shared_pointer<Sum>(slab) + i * kM * kPitch + j * kN,
                                sums[kSlab * kSlabFragments + i][j], kPitch, wmma::mem_row_major);
      }
    }
  }
};

template <ThreadblockConfig kConfig, bool kRowsAreKMajor, bool kColumnsAreKMajor>
class WmmaWarp {
 public:
  using Sums = WmmaSums<kConfig>;
  static constexpr int kSteps = kConfig.depth / kInstructionK;

  __device__ WmmaWarp(Sums& sums, OperandTile rows, OperandTile columns)
      : sums_(sums), rows_{rows, kM}, columns_{columns, kN} {}

  // For RegisterLoader.
  static __device__ auto store(OperandTile tile, uint32_t offset, int fragment_rows) {
    return [=](uint32_t stage, uint32_t line, uint32_t byte, uint4 chunk) {
      ptx::store_shared(stage + offset + WmmaTile{tile, fragment_rows}.offset(line, byte), chunk);
    };
  }

  template <int kStep>
  __device__ __forceinline__ void read(uint32_t stage) {
    constexpr int kK = kStep * kInstructionK, kOffset = kConfig.columns_offset();
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i)
      rows_.load(a_[kStep % 2][i], stage, place_.row + i * kM, kK);
#pragma unroll
    for (int j = 0; j < Sums::kColumns; ++j)
      columns_.load(b_[kStep % 2][j], stage + kOffset, place_.column + j * kN, kK);
  }

  template <int kStep>
  __device__ __forceinline__ void multiply() {
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i) {
#pragma unroll
      for (int j = 0; j < Sums::kColumns; ++j)
        wmma::mma_sync(sums_.sums[i][j], a_[kStep % 2][i], b_[kStep % 2][j], sums_.sums[i][j]);
    }
  }

 private:
  static constexpr int kM = Sums::kM, kN = Sums::kN;
  template <class Use, bool kIsRowMajor>
  using Fragment =
      wmma::fragment<Use, kM, kN, kInstructionK, half,
                     std::conditional_t<kIsRowMajor, wmma::row_major, wmma::col_major>>;

  WarpPlace<kConfig> place_;
  Sums& sums_;
  WmmaTile rows_, columns_;
  Fragment<wmma::matrix_a, kRowsAreKMajor> a_[2][Sums::kRows];
  Fragment<wmma::matrix_b, !kColumnsAreKMajor> b_[2][Sums::kColumns];
};

}  // namespace jaxgemm
