// Makes an MN-major panel K-major where it lies. No access has a bank conflict.
#pragma once

#include "device/params.h"
#include "passes/byte_fragments.cuh"
#include "ptx/memory.cuh"
#include "ptx/tma.cuh"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

__device__ __forceinline__ void group_sync() { ptx::named_barrier_sync(1, kGroupThreads); }

// A thread takes 4 x 4 elements.
__device__ __forceinline__ void transpose_words(uint32_t panel, uint32_t thread) {
  constexpr PanelLayout kFrom{4, false}, kTo{4, true};
  const uint32_t across = thread % 16, along = thread % 8 ^ thread / 16;
  uint4 q[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    q[i] = ptx::load_shared<uint4>(panel + kFrom.place(4 * along + i, across));
  group_sync();
  const auto to = [&](int i) { return panel + kTo.place(4 * across + i, along); };
  ptx::store_shared(to(0), uint4{q[0].x, q[1].x, q[2].x, q[3].x});
  ptx::store_shared(to(1), uint4{q[0].y, q[1].y, q[2].y, q[3].y});
  ptx::store_shared(to(2), uint4{q[0].z, q[1].z, q[2].z, q[3].z});
  ptx::store_shared(to(3), uint4{q[0].w, q[1].w, q[2].w, q[3].w});
}

// Each warp stores the fragments that it has read.
__device__ __forceinline__ void transpose_bytes(uint32_t panel, uint32_t thread) {
  const uint32_t warp = thread / kWarpThreads, lane = thread % kWarpThreads;
  const uint32_t line = lane % 8, half = lane / 16, second = (lane / 8 ^ line / 4) % 2;
  const uint32_t to = PanelLayout{1, true}.place(16 * warp + 2 * line + second, half);
  const BytesAcrossK reader(warp, lane);
  ByteFragments words;
  reader.load(panel, words);
  group_sync();
  reader.sort(words, half);
#pragma unroll
  for (int i = 0; i < 4; ++i) ptx::store_matrices(panel + (to ^ i * 2 * kVectorBytes), words[i]);
}

// By all of one warpgroup, which must synchronize before it reads the panel.
template <int kElementBytes>
__device__ __forceinline__ void transpose_panel(uint32_t panel, uint32_t thread) {
  kElementBytes == 1 ? transpose_bytes(panel, thread) : transpose_words(panel, thread);
}

// Prepares a mainloop's stages.
template <TileConfig kTile>
class PanelTransposer {
 public:
  __device__ PanelTransposer(const LoaderParams& params, uint32_t) : params_(params) {}

  __device__ __forceinline__ void prepare(const Pipeline& pipeline, const Tile& tile) const {
    if constexpr (kTile.transposes_panels()) {
      static_assert(kTile.a_panels() == 1 && kTile.consumer_groups() == 1);
      if (params_.a.is_k_major && params_.b.is_k_major) return;
      // An MN-major a is a whole panel, and so lies just before those of b.
      const int end = params_.b.is_k_major ? 0 : tile.panels();
#pragma unroll 1
      for (int panel = params_.a.is_k_major ? 0 : -1; panel < end; ++panel) {
        transpose_panel<kTile.element_bytes()>(pipeline.b_address() + panel * kPanelBytes,
                                               threadIdx.x % kGroupThreads);
      }
      ptx::fence_async_proxy();
      group_sync();
    }
  }

 private:
  const LoaderParams& params_;
};

}  // namespace jaxgemm
