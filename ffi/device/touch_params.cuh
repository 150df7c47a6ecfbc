#pragma once

#include <cstdint>

namespace jaxgemm {

// A kernel's parameters start outside the constant cache, and each line that is first needed late
// stalls the warp. This reads them all while there is time, such as during the previous kernel.
template <class Params>
__device__ __forceinline__ void touch_params(const Params& params) {
  constexpr int kLineWords = 16, kWords = sizeof(Params) / 4;
  const auto* words = reinterpret_cast<const uint32_t*>(&params);
  uint32_t mixed = words[kWords - 1];
#pragma unroll
  for (int i = 0; i < kWords; i += kLineWords) mixed ^= words[i];
  // A harmless use, without which the reads would be dropped.
  if (mixed == 0x5EED) __nanosleep(0);
}

}  // namespace jaxgemm
