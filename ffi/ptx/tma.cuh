// The tensor memory accelerator, on five-dimensional tiled maps and four-dimensional im2col ones.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace jaxgemm::ptx {

struct TmaCoordinates {
  uint32_t inner, row, outer[3];
};

#define JAXGEMM_COORDINATES(at) \
  "r"(at.inner), "r"(at.row), "r"(at.outer[0]), "r"(at.outer[1]), "r"(at.outer[2])

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Writes the box, and signals the barrier, at the same addresses in each of `kSharers` blocks.
template <int kSharers = 1>
__device__ __forceinline__ void tma_load(uint32_t to, const CUtensorMap& map, TmaCoordinates at,
                                         uint32_t barrier, uint64_t cache_policy) {
  if constexpr (kSharers == 1) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to),
        "l"(&map), JAXGEMM_COORDINATES(at), "r"(barrier), "l"(cache_policy)
        : "memory");
  } else {
    constexpr uint16_t kRanks = (1 << kSharers) - 1;
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8, %9;" ::"r"(to),
        "l"(&map), JAXGEMM_COORDINATES(at), "r"(barrier), "h"(kRanks), "l"(cache_policy)
        : "memory");
  }
}

__device__ __forceinline__ void tma_store(const CUtensorMap& map, TmaCoordinates at,
                                          uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
      " [%0, {%1, %2, %3, %4, %5}], [%6];" ::"l"(&map),
      JAXGEMM_COORDINATES(at), "r"(from)
      : "memory");
}

#undef JAXGEMM_COORDINATES

struct PixelCoordinates {
  int32_t x, y;
  uint32_t image;
};

// From a map of [images, y, x, channels]: the pixels from `first` on, each moved by the offsets.
__device__ __forceinline__ void tma_load_im2col(uint32_t to, const CUtensorMap& map,
                                                uint32_t channel, PixelCoordinates first,
                                                uint16_t x_offset, uint16_t y_offset,
                                                uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(first.x), "r"(first.y), "r"(first.image), "r"(barrier),
      "h"(x_offset), "h"(y_offset)
      : "memory");
}

__device__ __forceinline__ void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Returns once all but the newest stores of this thread have read their shared memory.
template <int kStillReading>
__device__ __forceinline__ void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kStillReading) : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and wgmma.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace jaxgemm::ptx
