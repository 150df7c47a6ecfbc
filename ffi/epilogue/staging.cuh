// A warp's slots in shared memory, where chunks of the result and of c change layout between
// accumulator fragments and rows. A chunk is 16 rows of 128 bytes, with TMA's 128-byte swizzle.
// No other warp touches them, so the epilogue needs no barrier wider than a warp.
#pragma once

#include "device/thread_index.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// A lane's share of a chunk: 16 words of two 16-bit elements, or 16 floats.
inline constexpr int kChunkWords = kSlotBytes / 4 / kWarpThreads;

struct Slot {
  uint32_t base;

  __device__ uint32_t address(uint32_t row, uint32_t byte) const {
    return base + row * kSwizzleBytes + (byte ^ (row % 8 * 16));
  }

  // The same, in a form that the compiler cannot hoist into scarce registers.
  __device__ uint32_t address_late(uint32_t row, uint32_t byte) const {
    return ((base + byte) ^ (row % 8 * 16)) + row * kSwizzleBytes;
  }

  __device__ void write(const uint32_t (&words)[kChunkWords]) const {
#pragma unroll
    for (int i = 0; i < kChunkWords; i += 4) ptx::store_matrices(matrix_row(i), words + i);
  }

  __device__ void read(uint32_t (&words)[kChunkWords]) const {
#pragma unroll
    for (int i = 0; i < kChunkWords; i += 4) ptx::load_matrices(matrix_row(i), words + i);
  }

  __device__ void write(const float* values) const {
#pragma unroll
    for (int i = 0; i < kChunkWords; i += 2) {
      ptx::store_shared(float_pair(i), values[i], values[i + 1]);
    }
  }

  __device__ float2 read_pair(int i) const { return ptx::load_shared<float2>(float_pair(i)); }

 private:
  __device__ uint32_t matrix_row(int word) const {
    return address(lane_index() % 16, word * 8 + lane_index() / 16 * 16);
  }

  __device__ uint32_t float_pair(int value) const {
    return address(lane_index() / 4 + value % 4 * 4, value / 4 * 32 + lane_index() % 4 * 8);
  }
};

struct WarpSlots {
  uint32_t base;

  __device__ Slot operator[](uint32_t turn) const {
    return {base + turn % kWarpSlots * kSlotBytes};
  }
};

}  // namespace jaxgemm
