// A stage of one operand as lines of 16-byte chunks, and where mma's swizzle puts them.
#pragma once

#include "core/tile_config.h"

namespace jaxgemm {

// Kernels pass `k_major` as a constant where they can, and all of this then folds away.
struct OperandTile {
  uint32_t element_bytes, free, depth;
  bool k_major;

  JAXGEMM_HOST_DEVICE constexpr uint32_t line_bytes() const {
    return k_major ? depth * element_bytes : free * element_bytes;
  }

  // The lines that one matrix load reads all fall on different banks. Which those are depends on
  // the type; see mma_warp.cuh.
  JAXGEMM_HOST_DEVICE constexpr uint32_t swizzled(uint32_t line, uint32_t byte) const {
    return (line * line_bytes() + byte) ^ key(line) * kVectorBytes;
  }

  // From a swizzled address, by whole periods of lines and by bytes that carry into no other bit.
  JAXGEMM_HOST_DEVICE constexpr uint32_t moved(uint32_t address, uint32_t lines,
                                               uint32_t bytes) const {
    return (address ^ bytes % kSwizzleBytes) + lines * line_bytes() +
           bytes / kSwizzleBytes * kSwizzleBytes;
  }

  JAXGEMM_HOST_DEVICE constexpr uint32_t period() const {
    return element_bytes == 1 ? 16 : element_bytes == 4 && !k_major ? 4 : 8;
  }

 private:
  JAXGEMM_HOST_DEVICE constexpr uint32_t key(uint32_t line) const {
    const bool fills_banks = line_bytes() >= kSwizzleBytes;
    if (element_bytes == 1)
      return k_major ? line / 2 % 8 : line / 4 % 4 + (fills_banks ? line % 2 * 4 : 0);
    if (element_bytes == 4 && !k_major) return line % 4 * 2;
    return fills_banks ? line % 8 : line % 8 * line_bytes() / kSwizzleBytes;
  }
};

}  // namespace jaxgemm
