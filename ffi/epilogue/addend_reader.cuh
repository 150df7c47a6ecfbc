// Brings chunks of c, or of a bias that is no vector, into a warp's slots. Elements past an edge
// are zeros.
#pragma once

#include "device/params.h"
#include "epilogue/staging.cuh"

namespace jaxgemm {

class AddendReader {
 public:
  __device__ AddendReader(const EpilogueParams& params, const AddendParams& addend,
                          const OuterIndex& outer)
      : params_(params),
        addend_(addend),
        shift_(addend.tensor.dtype == DType::kF32 ? 2 : 1),
        matrix_(addend.tensor.address + (addend.outer.offset(outer) << shift_)) {}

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
    if (addend_.in_vectors) {
      fetch_vectors(slot, row, column);
    } else {
      fetch_elements(slot, row, column);
    }
  }

 private:
  __device__ uintptr_t address(uint32_t row, uint32_t column) const {
    return matrix_ + ((row * addend_.row_stride + column * addend_.column_stride) << shift_);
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
  const AddendParams& addend_;
  uint32_t shift_;  // from elements to bytes
  uintptr_t matrix_;
};

}  // namespace jaxgemm
