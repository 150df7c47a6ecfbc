// Reads 16 bytes in narrower pieces.
#pragma once

#include <type_traits>

#include "core/tile_config.h"
#include "device/unroll.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// A chunk that is misaligned or cut short, with zeros past its `bytes`.
template <int kElementBytes>
__device__ __forceinline__ uint4 gather_chunk(uintptr_t from, int bytes, int piece_bytes) {
  if (bytes == kVectorBytes && piece_bytes >= 8) {
    const uint2* halves = ptx::global_pointer<uint2>(from);
    return {halves[0].x, halves[0].y, halves[1].x, halves[1].y};
  }
  uint32_t words[4] = {};
  const auto read = [&](auto piece) {
#pragma unroll
    for (int at = 0; at < kVectorBytes; at += sizeof piece) {
      piece = at < bytes ? *ptx::global_pointer<decltype(piece)>(from + at) : 0;
      words[at / 4] |= uint32_t{piece} << at % 4 * 8;
    }
  };
  if (kElementBytes == 4 || (piece_bytes >= 4 && bytes % 4 == 0)) {
    read(uint32_t{});
  } else {
    read(std::conditional_t<kElementBytes == 2, uint16_t, uint8_t>{});
  }
  return {words[0], words[1], words[2], words[3]};
}

// The same, into shared memory. cp.async takes pieces of 4 bytes or more.
template <int kElementBytes>
__device__ __forceinline__ void copy_chunk_in_pieces(uint32_t to, uintptr_t from, int bytes,
                                                     int piece_bytes) {
  const auto copy = [&](auto piece) {
#pragma unroll
    for (int at = 0; at < kVectorBytes; at += piece)
      ptx::copy_async_piece<piece>(to + at, from + at, max(0, min(bytes - at, int{piece})));
  };
  if (piece_bytes >= 8) return copy(Constant<8>{});
  if (kElementBytes == 4 || piece_bytes == 4) return copy(Constant<4>{});
  ptx::store_shared(to, gather_chunk<kElementBytes>(from, bytes, kElementBytes));
}

}  // namespace jaxgemm
