// Reads 16 bytes that are misaligned: in narrower pieces, or in wider ones that are then shifted.
#pragma once

#include <type_traits>

#include "core/tile_config.h"
#include "device/unroll.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// The 16 bytes that start 4 * kWords + bits / 8 bytes into `low`, and run on into `high`.
template <int kWords>
__device__ __forceinline__ uint4 shift_bytes(uint4 low, uint4 high, uint32_t bits) {
  const uint32_t w[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  const auto word = [&](int i) { return __funnelshift_r(w[kWords + i], w[kWords + i + 1], bits); };
  return {word(0), word(1), word(2), word(3)};
}

// For a distance that differs between lanes: selects, where with_constant would branch.
__device__ __forceinline__ uint4 shift_bytes(uint4 low, uint4 high, uint32_t bytes) {
  if (bytes & 8) {
    low = {low.z, low.w, high.x, high.y};
    high = {high.z, high.w, 0, 0};
  }
  if (bytes & 4) {
    low = {low.y, low.z, low.w, high.x};
    high.x = high.y;
  }
  return shift_bytes<0>(low, high, bytes % 4 * 8);
}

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

// 16 bytes at any address, read through the aligned 32 around them.
class LoosePiece {
 public:
  // Reads nothing at or past `end`, where the buffer does. It does not wait for what it reads, but
  // at the very end.
  __device__ __forceinline__ void load(uintptr_t start, uintptr_t end, bool live = true) {
    distance_ = start % kVectorBytes;
    const uintptr_t aligned = start - distance_;
    const bool fits = aligned + 2 * kVectorBytes <= end;
    low_ = ptx::load_16_if(live && fits, aligned);
    high_ = ptx::load_16_if(live && fits && distance_ > 0, aligned + kVectorBytes);
    if (!live || fits) return;
    distance_ = 0;
#pragma unroll 1
    for (int i = 0; i < kVectorBytes; ++i) {
      const uint32_t next = start + i < end ? *ptx::global_pointer<uint8_t>(start + i) : 0;
      low_ = shift_bytes<0>(low_, {next, 0, 0, 0}, 8);
    }
  }

  __device__ __forceinline__ uint4 value() const { return shift_bytes(low_, high_, distance_); }

 private:
  uint4 low_, high_;
  uint32_t distance_;
};

}  // namespace jaxgemm
