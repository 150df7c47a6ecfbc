// A thread's share of a stage in global memory: one 16-byte chunk from each of some lines.
#pragma once

#include "blocks/chunk_pieces.cuh"
#include "blocks/threadblock/operand_tile.h"
#include "blocks/threadblock/params.h"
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

}  // namespace jaxgemm
