// Makes an MN-major panel K-major where it lies. No access has a bank conflict.
#pragma once

#include "device/thread_index.cuh"
#include "passes/panel_layout.h"
#include "ptx/barrier.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// Reads a panel of 8-bit elements as wgmma's register operand. A warp takes 16 of its rows, and an
// instruction 32 of K.

// For each instruction: four of K in a thread's first row and in its second, then the same 16 on.
using ByteFragments = uint32_t[4][4];

// A transposing load gives a lane two neighbouring rows by two of K in each word, which a pair of
// words turns into four of K for each row. The later half of each matrix takes its pair in the
// other order, and so lands on other banks.
class BytesAcrossK {
 public:
  __device__ BytesAcrossK(uint32_t warp, uint32_t lane) {
    const uint32_t line = lane % 8, second = (lane / 8 ^ line / 4) % 2;
    offset_ =
        PanelLayout{1, false}.place(lane / 16 * 16 + line / 2 * 4 + line % 2 + 2 * second, warp);
    first_row_ = 0x6420 ^ lane / 2 % 2 * 0x4444;
  }

  __device__ __forceinline__ void load(uint32_t panel, ByteFragments& words) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::load_matrices_transposed(panel + offset_ + i * kPanelBytes / 4, words[i]);
  }

  // Of what load() gave. With `swaps`, the thread's second row comes first.
  __device__ __forceinline__ void sort(ByteFragments& words, bool swaps = false) const {
#pragma unroll
    for (auto& own : words) {
      const uint32_t pairs[] = {own[0], own[1], own[2], own[3]};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        own[j] = __byte_perm(pairs[j & 2], pairs[j | 1], first_row_ ^ (j % 2 ^ swaps) * 0x1111);
    }
  }

 private:
  uint32_t offset_, first_row_;
};

// It gives a thread two neighbouring rows from either layout.
class ByteFragmentReader {
 public:
  __device__ ByteFragmentReader(bool is_k_major, uint32_t warp)
      : is_k_major_(is_k_major),
        along_k_(swizzled_piece(warp * kWarpRows + lane_index() % 8 * 2 + lane_index() / 8 % 2,
                                lane_index() / 16)),
        across_k_(warp, lane_index()) {}

  __device__ __forceinline__ void read(uint32_t panel, ByteFragments& words) const {
    if (is_k_major_) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::load_matrices(panel + (along_k_ ^ i * 2 * kVectorBytes), words[i]);
    } else {
      across_k_.load(panel, words);
      across_k_.sort(words);
    }
  }

 private:
  bool is_k_major_;
  uint32_t along_k_;
  BytesAcrossK across_k_;
};

// A thread takes 4 x 4 elements.
__device__ __forceinline__ void transpose_words(uint32_t panel, uint32_t thread,
                                                ptx::NamedBarrier barrier) {
  constexpr PanelLayout kFrom{4, false}, kTo{4, true};
  const uint32_t across = thread % 16, along = thread % 8 ^ thread / 16;
  uint4 q[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    q[i] = ptx::load_shared<uint4>(panel + kFrom.place(4 * along + i, across));
  barrier.sync();
  const auto to = [&](int i) { return panel + kTo.place(4 * across + i, along); };
  ptx::store_shared(to(0), uint4{q[0].x, q[1].x, q[2].x, q[3].x});
  ptx::store_shared(to(1), uint4{q[0].y, q[1].y, q[2].y, q[3].y});
  ptx::store_shared(to(2), uint4{q[0].z, q[1].z, q[2].z, q[3].z});
  ptx::store_shared(to(3), uint4{q[0].w, q[1].w, q[2].w, q[3].w});
}

// Each warp stores the fragments that it has read.
__device__ __forceinline__ void transpose_bytes(uint32_t panel, uint32_t thread,
                                                ptx::NamedBarrier barrier) {
  const uint32_t warp = thread / kWarpThreads, lane = thread % kWarpThreads;
  const uint32_t line = lane % 8, half = lane / 16, second = (lane / 8 ^ line / 4) % 2;
  const uint32_t to = PanelLayout{1, true}.place(16 * warp + 2 * line + second, half);
  const BytesAcrossK reader(warp, lane);
  ByteFragments words;
  reader.load(panel, words);
  barrier.sync();
  reader.sort(words, half);
#pragma unroll
  for (int i = 0; i < 4; ++i) ptx::store_matrices(panel + (to ^ i * 2 * kVectorBytes), words[i]);
}

// By all of one warpgroup, which must synchronize before it reads the panel.
template <int kElementBytes>
__device__ __forceinline__ void transpose_panel(uint32_t panel, uint32_t thread,
                                                ptx::NamedBarrier barrier) {
  kElementBytes == 1 ? transpose_bytes(panel, thread, barrier)
                     : transpose_words(panel, thread, barrier);
}

}  // namespace jaxgemm
