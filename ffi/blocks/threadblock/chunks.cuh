// A thread's share of a stage in global memory: one 16-byte chunk from each of some lines.
#pragma once

#include <type_traits>

#include "blocks/threadblock/operand_tile.h"
#include "blocks/threadblock/params.h"
#include "blocks/unroll.cuh"
#include "ptx/fresh_index.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

struct Chunks {
  uintptr_t first;
  int bytes;  // of each that lie inside the operand
  int lines;  // from the first to the operand's edge

  // Whether each is one load, or nothing.
  __device__ bool are_whole(int piece_bytes) const {
    return piece_bytes == kVectorBytes && bytes % kVectorBytes == 0;
  }
};

// A stage with `kPaddedLines` has 16 bytes after each.
template <int kThreads, int kElementBytes, int kFree, int kDepth, bool kPaddedLines = false>
class ChunkWalk {
 public:
  static constexpr int kCount = kFree * kDepth * kElementBytes / kVectorBytes / kThreads;
  static constexpr int kBytes = kElementBytes, kSpacing = kThreads * kVectorBytes;
  static_assert(kCount > 0);

  // `origin` is the tile's first index on the operand's free axis.
  __device__ ChunkWalk(const Rows& lines, bool k_major, const OuterIndex& outer, uint32_t origin,
                       int64_t distance)
      : lines_(lines), k_major_(k_major), thread_(ptx::fresh_thread_index()) {
    const uint32_t free = origin + (k_major ? line() : byte() / kElementBytes);
    start_ = lines.row(outer, 0) + distance + free * (k_major ? lines.pitch : kElementBytes);
    free_left_ = (k_major ? lines.count : lines.length) - free;
  }

  __device__ OperandTile tile() const { return {kElementBytes, kFree, kDepth, k_major_}; }
  // Of the thread's first chunk, and from each to the next.
  __device__ uint32_t line() const {
    const uint32_t line = thread_ * kVectorBytes / tile().line_bytes();
    // Two padded lines of 64 bytes are stored together, and share no bank if they are four apart.
    if (!kPaddedLines || tile().line_bytes() != kSwizzleBytes / 2) return line;
    return line / 8 * 8 + line % 2 * 4 + line / 2 % 4;
  }
  __device__ uint32_t byte() const { return thread_ * kVectorBytes % tile().line_bytes(); }
  __device__ int line_step() const { return kThreads * kVectorBytes / tile().line_bytes(); }
  __device__ uint32_t own_k() const { return k_major_ ? byte() / kElementBytes : line(); }

  // `at` is own_k() past the stage's start.
  __device__ Chunks chunks(const FlatK::Position& at) const {
    const int elements = k_major_ ? at.left : free_left_;
    return {start_ + at.outer * lines_.outer.stride[kOuterAxes - 1] +
                at.inner * (k_major_ ? kElementBytes : lines_.pitch),
            max(0, min(elements, kVectorBytes / kElementBytes)) * kElementBytes,
            k_major_ ? free_left_ : at.left};
  }
  __device__ uintptr_t address(const Chunks& chunks, int i) const {
    return chunks.first + i * line_step() * lines_.pitch;
  }
  __device__ bool is_inside(const Chunks& chunks, int i) const {
    return i * line_step() < (chunks.bytes > 0 ? chunks.lines : 0);
  }
  __device__ int bytes(const Chunks& chunks, int i) const {
    return is_inside(chunks, i) ? chunks.bytes : 0;
  }

 private:
  const Rows& lines_;
  bool k_major_;
  uint32_t thread_;
  uintptr_t start_;
  int free_left_;
};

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
