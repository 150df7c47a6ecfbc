// 4-bit codes in bytes. Along the packed axis, byte j of each run holds codes j and j + 8.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace jaxgemm {

inline constexpr int kRunCodes = 16, kRunBytes = kRunCodes / 2;

JAXGEMM_HOST_DEVICE constexpr int64_t packed_length(int64_t codes) {
  return ceil_div<int64_t>(codes, kRunCodes) * kRunBytes;
}

JAXGEMM_HOST_DEVICE constexpr int64_t packed_byte(int64_t code) {
  return code / kRunCodes * kRunBytes + code % kRunBytes;
}

JAXGEMM_HOST_DEVICE constexpr int packed_half(int64_t code) { return code / kRunBytes % 2; }

}  // namespace jaxgemm
