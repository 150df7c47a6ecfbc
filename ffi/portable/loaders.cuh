// The two ways in which a wide operand reaches its stage.
//
// A mainloop calls start() before it multiplies a stage. That has no branches, so that it can be
// mixed in with the arithmetic, and takes only the chunks that are one aligned load.
#pragma once

#include "portable/chunks.cuh"

namespace jaxgemm {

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
