// A thread's share of a stage in global memory: one 16-byte chunk from each of some lines.
#pragma once

#include "device/misaligned.cuh"
#include "portable/operand_tile.h"
#include "portable/params.h"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

struct Chunks {
  uintptr_t first;
  int k_left;  // from it to the end of its run of K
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
  __device__ uint32_t line() const { return line_of(thread_); }
  __device__ uint32_t byte() const { return byte_of(thread_); }
  __device__ int line_step() const { return kThreads * kVectorBytes / tile().line_bytes(); }

  // Of the stage at `k`.
  template <class Locate>
  __device__ __forceinline__ Chunks chunks(uint32_t k, Locate locate) const {
    const FlatK::Position at = locate(k + own_k(thread_));
    return {start_ + at.outer * run_pitch() + at.inner * k_pitch(), at.left};
  }

  // The same in fewer instructions, for a stage in the run that it last entered.
  __device__ Chunks chunks_in_run(uint32_t k) const {
    return {start_ + k * k_pitch(), static_cast<int>(run_end_ - k)};
  }
  // Enters that of the stage at `k`, which is the first or follows one in the present run. After
  // this, chunks() no longer holds.
  template <class Locate>
  __device__ __forceinline__ void enter_run(uint32_t k, Locate locate, bool is_first) {
    const uint32_t own = own_k(ptx::fresh_thread_index());
    const auto run_offset = [&](uint32_t stage_k) JAXGEMM_INLINE {
      const FlatK::Position at = locate(stage_k + own);
      return at.outer * run_pitch() - (stage_k + own - at.inner) * k_pitch();
    };
    start_ += run_offset(k) + (is_first ? own * k_pitch() : -run_offset(k - kDepth));
    run_end_ = k + locate(k + own).left;
  }

  __device__ uintptr_t address(const Chunks& chunks, int i) const {
    return chunks.first + i * line_step() * lines_.pitch;
  }
  __device__ bool is_inside(const Chunks& chunks, int i) const {
    return i * line_step() < (elements(chunks) > 0 ? (k_major_ ? free_left_ : chunks.k_left) : 0);
  }
  __device__ int bytes(const Chunks& chunks, int i) const {
    return is_inside(chunks, i) ? min(elements(chunks), kChunkElements) * kElementBytes : 0;
  }
  // Whether each is one load, or nothing.
  __device__ bool are_whole(const Chunks& chunks, int piece_bytes) const {
    const bool is_cut = static_cast<uint32_t>(elements(chunks) - 1) < kChunkElements - 1;
    return piece_bytes == kVectorBytes && !is_cut;
  }

 private:
  static constexpr int kChunkElements = kVectorBytes / kElementBytes;

  __device__ uint32_t line_of(uint32_t thread) const {
    const uint32_t line = thread * kVectorBytes / tile().line_bytes();
    // Two padded lines of 64 bytes are stored together, and share no bank if they are four apart.
    if (!kPaddedLines || tile().line_bytes() != kSwizzleBytes / 2) return line;
    return line / 8 * 8 + line % 2 * 4 + line / 2 % 4;
  }
  __device__ uint32_t byte_of(uint32_t thread) const {
    return thread * kVectorBytes % tile().line_bytes();
  }
  __device__ uint32_t own_k(uint32_t thread) const {
    return k_major_ ? byte_of(thread) / kElementBytes : line_of(thread);
  }
  __device__ int64_t run_pitch() const { return lines_.outer.stride[kOuterAxes - 1]; }
  __device__ int64_t k_pitch() const { return k_major_ ? kElementBytes : lines_.pitch; }
  // From a chunk's start to the end of its line.
  __device__ int elements(const Chunks& chunks) const {
    return k_major_ ? chunks.k_left : free_left_;
  }

  const Rows& lines_;
  bool k_major_;
  uint32_t thread_;
  uintptr_t start_;
  int free_left_;
  uint32_t run_end_;  // the stage's K at which the thread has left its run
};

}  // namespace jaxgemm
