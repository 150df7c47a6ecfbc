// Makes an MN-major panel K-major where it lies. No access has a bank conflict.
#pragma once

#include "passes/byte_fragments.cuh"
#include "ptx/barrier.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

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
