// One value for each of a tile's columns. Each lane holds one of every 32, and the lanes trade
// them.
#pragma once

#include "device/element.h"
#include "device/thread_index.cuh"

namespace jaxgemm {

static_assert(kColumnUnit == kWarpThreads);

// Of what ptx::load_word_or_half gave.
__device__ __forceinline__ float value_of_bits(uint32_t bits, DType type) {
  return type == DType::kF16 ? __half2float(__ushort_as_half(bits))
                             : __uint_as_float(type == DType::kBF16 ? bits << 16 : bits);
}

// One of the columns in which a thread has sums.
struct OwnColumn {
  int number;

  // Where a slab holds its two sums.
  __device__ int top() const { return number / 2 * 4 + number % 2; }
  __device__ int bottom() const { return top() + 2; }
  // Its distance from the thread's first.
  __device__ int past_first() const { return number / 2 * 8 + number % 2; }
  static __device__ uint32_t first() { return lane_index() % 4 * 2; }

  template <class Value, int kUnits>
  __device__ Value of(const Value (&held)[kUnits]) const {
    return __shfl_sync(~0u, held[past_first() / kColumnUnit], past_first() % kColumnUnit + first());
  }
};

template <TileConfig kTile, class Body>
__device__ __forceinline__ void for_own_columns(Body body) {
#pragma unroll
  for (int i = 0; i < kTile.widest / 4; ++i) body(OwnColumn{i});
}

}  // namespace jaxgemm
