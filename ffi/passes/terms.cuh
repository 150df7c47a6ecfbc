// What the passes of split_f32.h do to a piece of four values. Eight neighbouring lanes have a step
// of one line, and all of a warp calls these together.
#pragma once

#include "passes/split_f32.h"
#include "ptx/memory.cuh"
#include "ptx/pair.cuh"

namespace jaxgemm {

__device__ __forceinline__ uint32_t over_line(uint32_t value, auto combine) {
#pragma unroll
  for (int distance = 1; distance < kRowPieces; distance *= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

__device__ __forceinline__ uint32_t line_sum(uint32_t value) {
  return over_line(value, [](uint32_t x, uint32_t y) { return x + y; });
}

// Of a lane's pieces. Integer atomics give the same notes in any order.
struct Measures {
  uint32_t largest = 0, nonzeros = 0;

  __device__ __forceinline__ void take(uint4 piece) {
    constexpr uint32_t kInfinity = 0x7F800000;
    for (uint32_t bits : {piece.x, piece.y, piece.z, piece.w}) {
      bits &= 0x7FFFFFFF;
      largest = max(largest, bits < kInfinity ? bits : 0);
      nonzeros += bits != 0;
    }
  }

  // One lane of the line `writes`.
  __device__ __forceinline__ void add_to(LineNote& note, bool writes) const {
    const uint32_t most = over_line(largest, [](uint32_t x, uint32_t y) { return max(x, y); });
    const uint32_t count = line_sum(nonzeros);
    if (!writes) return;
    atomicMax(&note.largest, most);
    atomicAdd(&note.nonzeros, count);
  }
};

// Stores the terms of piece `index` of the step at `step`, if it `is_live`. Otherwise it is zeros.
__device__ __forceinline__ void split_piece(uint4 piece, uint32_t index, int shift, bool is_live,
                                            uintptr_t step, LineNote& note) {
  uint32_t too_small = 0;
  const auto split_pair = [&](uint32_t first, uint32_t second) {
    const float x[] = {__uint_as_float(first), __uint_as_float(second)};
    const float y[] = {shifted(x[0], shift), shifted(x[1], shift)};
    for (int j = 0; j < 2; ++j) too_small += x[j] != 0 && fabsf(y[j]) < kLeastWholeValue;
    const uint32_t high =
        ptx::round_pair<DType::kF16>(high_term(x[0], y[0]), high_term(x[1], y[1]));
    const float2 kept = ptx::Pair<DType::kF16>::to_floats(high);
    return uint2{high, ptx::round_pair<DType::kF16>((y[0] - kept.x) * kLowTermFactor,
                                                    (y[1] - kept.y) * kLowTermFactor)};
  };
  const uint2 first = split_pair(piece.x, piece.y), second = split_pair(piece.z, piece.w);
  if (is_live) {
    uint2* terms = ptx::global_pointer<uint2>(step) + index;
    terms[0] = {first.x, second.x};
    terms[kRowPieces] = {first.y, second.y};
  }
  if (!__any_sync(~0u, too_small)) return;
  too_small = line_sum(too_small);
  if (too_small && index == 0) atomicAdd(&note.too_small, too_small);
}

}  // namespace jaxgemm
