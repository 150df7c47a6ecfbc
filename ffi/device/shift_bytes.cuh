#pragma once

#include <cstdint>

namespace jaxgemm {

// The 16 bytes that start 4 * kWords + bits / 8 bytes into `low`, and run on into `high`.
template <int kWords>
__device__ __forceinline__ uint4 shift_bytes(uint4 low, uint4 high, uint32_t bits) {
  const uint32_t w[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  const auto word = [&](int i) { return __funnelshift_r(w[kWords + i], w[kWords + i + 1], bits); };
  return {word(0), word(1), word(2), word(3)};
}

// For a distance that differs between lanes: selects, where with_constant would branch.
__device__ __forceinline__ uint4 shift_bytes(uint4 low, uint4 high, uint32_t bytes) {
  if (bytes & 8) {
    low = {low.z, low.w, high.x, high.y};
    high = {high.z, high.w, 0, 0};
  }
  if (bytes & 4) {
    low = {low.y, low.z, low.w, high.x};
    high.x = high.y;
  }
  return shift_bytes<0>(low, high, bytes % 4 * 8);
}

}  // namespace jaxgemm
