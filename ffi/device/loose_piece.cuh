// 16 bytes at any address, read through the aligned 32 around them.
#pragma once

#include "core/tile_config.h"
#include "device/shift_bytes.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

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
