// One warp puts a box of a misaligned operand where TMA would, with zeros past its edges.
#pragma once

#include "device/thread_index.cuh"
#include "ptx/memory.cuh"
#include "sm90/mixed/params.h"

namespace jaxgemm {

class BoxCopier {
 public:
  __device__ BoxCopier(const Box& box, const BitRows& rows, uint32_t member,
                       const OuterIndex& outer, Box::Corner corner)
      : box_(box), pitch_(rows.pitch) {
    const int64_t into_row = int64_t{corner.inner} * rows.unit;
    first_bit_ = rows.first[member] + rows.outer.offset(outer) + corner.row * rows.pitch + into_row;
    bits_left_ = max(int64_t{0}, min(rows.length - into_row, int64_t{8 * kSwizzleBytes}));
    live_rows_ = corner.row < rows.count && bits_left_ > 0
                     ? min_of(rows.count - corner.row, uint32_t{box.rows})
                     : 0;
  }

  __device__ void prefetch() const {
#pragma unroll 1
    for (uint32_t row = lane_index(); row < live_rows_; row += kWarpThreads) {
      ptx::prefetch_to_l2((first_bit_ + row * pitch_ + bits_left_ - 1) / 8);
    }
  }

  __device__ __forceinline__ void copy(uint32_t to) const {
    const uint32_t lane_byte = lane_index() * kVectorBytes;
    const uint32_t row_step = kWarpThreads * kVectorBytes >> box_.pitch_shift;
    const int into_row = lane_byte % (1u << box_.pitch_shift) * 8;
    const int bits = min_of(bits_left_ - into_row, 8 * kVectorBytes);
    uint32_t row = lane_byte >> box_.pitch_shift;
    uint64_t bit = first_bit_ + row * pitch_ + into_row;
#pragma unroll 1
    for (; row < box_.rows; row += kAtOnce * row_step) {
      uint32_t words[kAtOnce][kWords + 1], shifts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i, bit += row_step * pitch_) {
        shifts[i] = bit % 32;
        const int end = row + i * row_step < live_rows_ && bits > 0 ? shifts[i] + bits : 0;
#pragma unroll
        for (int j = 0; j <= kWords; ++j) {
          words[i][j] = 32 * j < end ? ptx::global_pointer<uint32_t>(bit / 32 * 4)[j] : 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (row + i * row_step >= box_.rows) break;
        const auto word = [&](int j) {
          const uint32_t inside = __funnelshift_lc(~0u, 0, max(bits - 32 * j, 0));
          return __funnelshift_r(words[i][j], words[i][j + 1], shifts[i]) & inside;
        };
        const uint32_t offset = ((row + i * row_step) << box_.pitch_shift) + into_row / 8;
        ptx::store_shared(to + box_.swizzled(offset), uint4{word(0), word(1), word(2), word(3)});
      }
    }
  }

 private:
  static constexpr int kAtOnce = 4;  // pieces of 16 bytes that are under way in each lane
  static constexpr int kWords = kVectorBytes / 4;

  const Box& box_;
  int64_t pitch_;
  uint64_t first_bit_;
  int bits_left_;  // of each row, as far as a box may reach
  uint32_t live_rows_;
};

}  // namespace jaxgemm
