// The two ways in which a wide operand reaches its stage.
//
// A mainloop calls start() before it multiplies a stage. That has no branches, so that it can be
// mixed in with the arithmetic, and takes only the chunks that are one aligned load.
#pragma once

#include "device/misaligned.cuh"
#include "portable/operand_tile.h"
#include "portable/params.h"
#include "ptx/control.cuh"

namespace jaxgemm {

// A thread's share of a stage in global memory: one 16-byte chunk from each of some lines.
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
  __device__ __forceinline__ Chunks chunks(uint32_t k, auto locate) const {
    const FlatK::Position at = locate(k + own_k(thread_));
    return {start_ + at.outer * run_pitch() + at.inner * k_pitch(), at.left};
  }

  // The same in fewer instructions, for a stage in the run that it last entered.
  __device__ Chunks chunks_in_run(uint32_t k) const {
    return {start_ + k * k_pitch(), static_cast<int>(run_end_ - k)};
  }
  // Enters that of the stage at `k`, which is the first or follows one in the present run. After
  // this, chunks() no longer holds.
  __device__ __forceinline__ void enter_run(uint32_t k, auto locate, bool is_first) {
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

// Puts a chunk where mma's swizzle wants it. `offset` is the operand's in a stage.
struct SwizzledStore {
  OperandTile tile;
  uint32_t offset;

  __device__ void operator()(uint32_t stage, uint32_t line, uint32_t byte, uint4 chunk) const {
    ptx::store_shared(stage + offset + tile.swizzled(line, byte), chunk);
  }
};

// Copies by cp.async. A thread's chunks must lie whole periods of the swizzle apart.
//
// start() steps on from stage to stage. aim() finds a stage's chunks afresh and says whether they
// are whole. If not it copies them in pieces, and must come before the next start() too.
template <class Walk>
class AsyncLoader {
 public:
  static constexpr bool kIsAsync = true;

  __device__ AsyncLoader(const Walk& walk, int piece_bytes, SwizzledStore store)
      : walk_(walk),
        piece_bytes_(piece_bytes),
        first_(store.offset + store.tile.swizzled(walk.line(), walk.byte())) {}

  template <class Locate>
  __device__ __forceinline__ bool aim(uint32_t stage, uint32_t k, Locate locate, bool is_first) {
    walk_.enter_run(k, locate, is_first);
    const Chunks chunks = walk_.chunks_in_run(k);
    if (walk_.are_whole(chunks, piece_bytes_)) return true;
#pragma unroll 1
    for (int i = 0; i < Walk::kCount; ++i) {
      copy_chunk_in_pieces<Walk::kBytes>(target(stage, i), walk_.address(chunks, i),
                                         walk_.bytes(chunks, i), piece_bytes_);
    }
    return false;
  }

  // Or one of `kParts` of it.
  template <int kPart = 0, int kParts = 1, class Locate>
  __device__ __forceinline__ void start(uint32_t stage, uint32_t k, Locate) const {
    const Chunks chunks = walk_.chunks_in_run(k);
#pragma unroll
    for (int i = kPart * Walk::kCount / kParts; i < (kPart + 1) * Walk::kCount / kParts; ++i) {
      ptx::copy_async_16_if(walk_.are_whole(chunks, piece_bytes_), target(stage, i),
                            walk_.address(chunks, i), walk_.is_inside(chunks, i));
    }
  }

 private:
  __device__ uint32_t target(uint32_t stage, int i) const {
    return stage + first_ + i * Walk::kSpacing;
  }

  Walk walk_;
  int piece_bytes_;
  uint32_t first_;
};

// Copies through registers, which finish() stores once the stage before is multiplied. It also
// gathers what start() left. `store(stage, line, byte, chunk)` puts a chunk in its place.
template <class Walk, class Store>
class RegisterLoader {
 public:
  static constexpr bool kIsAsync = false;

  __device__ RegisterLoader(const Walk& walk, int piece_bytes, Store store)
      : walk_(walk), piece_bytes_(piece_bytes), store_(store) {}

  template <class Locate>
  __device__ __forceinline__ void start(uint32_t, uint32_t k, Locate locate) {
    const Chunks chunks = walk_.chunks(k, locate);
    is_held_ = walk_.are_whole(chunks, piece_bytes_);
#pragma unroll
    for (int i = 0; i < Walk::kCount; ++i)
      held_[i] = ptx::load_16_if(is_held_ && walk_.is_inside(chunks, i), walk_.address(chunks, i));
  }

  template <class Locate>
  __device__ __forceinline__ void finish(uint32_t stage, uint32_t k, Locate locate) const {
    if (is_held_) {
#pragma unroll
      for (int i = 0; i < Walk::kCount; ++i) store(stage, i, held_[i]);
      return;
    }
    const Chunks chunks = walk_.chunks(k, locate);
#pragma unroll 1
    for (int i = 0; i < Walk::kCount; ++i) {
      store(stage, i,
            gather_chunk<Walk::kBytes>(walk_.address(chunks, i), walk_.bytes(chunks, i),
                                       piece_bytes_));
    }
  }

 private:
  __device__ void store(uint32_t stage, int i, uint4 chunk) const {
    store_(stage, walk_.line() + i * walk_.line_step(), walk_.byte(), chunk);
  }

  Walk walk_;
  int piece_bytes_;
  Store store_;
  bool is_held_;
  uint4 held_[Walk::kCount];
};

}  // namespace jaxgemm
