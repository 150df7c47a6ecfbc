// How a warp reads the epilogue's operands for its part of a wgmma tile.
#pragma once

#include "device/element.h"
#include "epilogue/accumulators.cuh"
#include "epilogue/epilogue.h"
#include "epilogue/staging.cuh"
#include "schedule/tile_order.h"

namespace jaxgemm {

// Holds a vector's values in registers, spread over the lanes.
template <TileConfig kTile>
class VectorReader {
 public:
  // `row` is the warp's first. Nothing here waits for the loads.
  __device__ __forceinline__ void load(const EpilogueParams& params, const ElementOperand& vector,
                                       const Tile& tile, uint32_t row) {
    static_assert(kTile.slabs() * kWarpRows <= kWarpThreads);
    const bool along_rows = vector.row_stride != 0, is_f32 = vector.tensor.dtype == DType::kF32;
    const int bytes = is_f32 ? 4 : 2;
    const uintptr_t matrix =
        vector.tensor.address + vector.outer.offset(params.outer(tile.output_batch)) * bytes;
    const int64_t stride = (vector.row_stride + vector.column_stride) * bytes;
    const uint32_t first = along_rows
                               ? row + lane_index() % kWarpRows + lane_index() / kWarpRows * kPanel
                               : tile.column + lane_index();
    const uint32_t last = (along_rows ? params.m() : params.n()) - 1;
    for_constants<kUnits>([&](auto unit) {
      bits_[unit] = ptx::load_word_or_half(
          is_f32, matrix + min_of(first + unit * kColumnUnit, last) * stride);
    });
  }

  // With the vector that was loaded last.
  template <class Change>
  __device__ __forceinline__ void combine(Accumulators<kTile>& acc, const ElementOperand& vector,
                                          Change change) const {
    float own[kUnits];
    for_constants<kUnits>(
        [&](auto unit) { own[unit] = value_of_bits(bits_[unit], vector.tensor.dtype); });
    if (vector.row_stride != 0) return combine_rows(acc, own[0], change);
    const auto combine_column = [&](OwnColumn column, float value) JAXGEMM_INLINE {
#pragma unroll
      for (auto& sums : acc.sums) {
        sums[column.top()] = change(sums[column.top()], value);
        sums[column.bottom()] = change(sums[column.bottom()], value);
      }
    };
    if (vector.tensor.dtype == DType::kBF16) return in_pairs(combine_column);
    for_own_columns<kTile>([&](OwnColumn column)
                               JAXGEMM_INLINE { combine_column(column, column.of(own)); });
  }

 private:
  static constexpr int kUnits = kTile.widest / kColumnUnit;

  // Shuffles wait behind wgmma for shared memory, so each carries two columns that are a unit
  // apart.
  template <class Body>
  __device__ __forceinline__ void in_pairs(Body body) const {
    constexpr int kOwnInUnit = kColumnUnit / 4;
    uint32_t pairs[kUnits];
    for_constants<kUnits>(
        [&](auto unit) { pairs[unit] = __byte_perm(bits_[unit & ~1], bits_[unit | 1], 0x5410); });
    for_own_columns<kTile>([&](OwnColumn column) JAXGEMM_INLINE {
      if (column.number / kOwnInUnit % 2) return;
      const uint32_t pair = column.of(pairs);
      body(column, __uint_as_float(pair << 16));
      body({column.number + kOwnInUnit}, __uint_as_float(pair & 0xFFFF0000));
    });
  }

  template <class Change>
  static __device__ __forceinline__ void combine_rows(Accumulators<kTile>& acc, float own,
                                                      Change change) {
#pragma unroll
    for (int slab = 0; slab < kTile.slabs(); ++slab) {
      const uint32_t row = slab * kWarpRows + lane_index() / 4;
      const float top = __shfl_sync(~0u, own, row), bottom = __shfl_sync(~0u, own, row + 8);
#pragma unroll
      for (int i = 0; i < Accumulators<kTile>::kPerSlab; ++i)
        acc.sums[slab][i] = change(acc.sums[slab][i], i % 4 < 2 ? top : bottom);
    }
  }

  uint32_t bits_[kUnits] = {};
};

// Brings chunks of a matrix into a warp's slots. Elements past an edge are zeros.
class MatrixReader {
 public:
  __device__ MatrixReader(const EpilogueParams& params, const ElementOperand& operand,
                          const OuterIndex& outer)
      : params_(params),
        operand_(operand),
        shift_(operand.tensor.dtype == DType::kF32 ? 2 : 1),
        matrix_(operand.tensor.address + (operand.outer.offset(outer) << shift_)) {}

  __device__ uint32_t chunk_columns() const { return kSwizzleBytes >> shift_; }

  // Starts the 16 rows from `row` on their way from memory, well before they are fetched.
  __device__ void prefetch(uint32_t row, uint32_t column, uint32_t columns) const {
    row += lane_index() % kWarpRows;
    if (row >= params_.m()) return;
    const uint32_t end = min_of(column + columns, params_.n()), line = chunk_columns();
#pragma unroll 1
    for (column += lane_index() / kWarpRows * line; column < end; column += 2 * line) {
      ptx::prefetch_to_l2(address(row, column));
    }
  }

  // The chunk has landed after a ptx::copy_async_wait and a warp barrier.
  __device__ void fetch(Slot slot, uint32_t row, uint32_t column) const {
    if (operand_.has_whole_rows) {
      fetch_vectors(slot, row, column);
    } else {
      fetch_elements(slot, row, column);
    }
  }

 private:
  __device__ uintptr_t address(uint32_t row, uint32_t column) const {
    return matrix_ + ((row * operand_.row_stride + column * operand_.column_stride) << shift_);
  }

  __device__ void fetch_vectors(Slot slot, uint32_t row, uint32_t column) const {
    const uint32_t byte = lane_index() % 8 * 16;
    column += byte >> shift_;
    const uint32_t valid =
        column < params_.n() ? min_of(params_.n() - column, 16u >> shift_) << shift_ : 0;
#pragma unroll 1
    for (uint32_t r = lane_index() / 8; r < kWarpRows; r += 4) {
      const bool inside = valid > 0 && row + r < params_.m();
      ptx::copy_async_16(slot.address(r, byte), inside ? address(row + r, column) : matrix_,
                         inside ? valid : 0);
    }
  }

  __device__ void fetch_elements(Slot slot, uint32_t row, uint32_t column) const {
    column += lane_index() * 4 >> shift_;
#pragma unroll 2
    for (uint32_t r = 0; r < kWarpRows; ++r) {
      const uint32_t word = shift_ == 2 ? element<uint32_t>(row + r, column)
                                        : element<uint16_t>(row + r, column) |
                                              element<uint16_t>(row + r, column + 1) << 16;
      ptx::store_shared(slot.address(r, lane_index() * 4), word);
    }
  }

  template <class Bits>
  __device__ uint32_t element(uint32_t row, uint32_t column) const {
    if (row >= params_.m() || column >= params_.n()) return 0;
    return *ptx::global_pointer<Bits>(address(row, column));
  }

  const EpilogueParams& params_;
  const ElementOperand& operand_;
  uint32_t shift_;  // from elements to bytes
  uintptr_t matrix_;
};

}  // namespace jaxgemm
