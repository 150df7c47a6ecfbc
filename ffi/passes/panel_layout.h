// Where the 16-byte pieces of an 8-bit or f32 panel lie in shared memory, as TMA puts them.
#pragma once

#include "core/tile_config.h"

namespace jaxgemm {

inline constexpr int kPanelPieces = kPanelBytes / kVectorBytes;

// Its lines run along K, with the 128-byte swizzle, or across K. Those of 8-bit elements then have
// the 64-byte swizzle, and those of f32 none.
struct PanelLayout {
  uint32_t element_bytes;
  bool is_k_major;

  JAXGEMM_HOST_DEVICE constexpr uint32_t line_bytes() const {
    return is_k_major ? kSwizzleBytes : kPanel * element_bytes;
  }
  JAXGEMM_HOST_DEVICE constexpr uint32_t lines() const {
    return is_k_major ? kPanel : kSwizzleBytes / element_bytes;
  }
  JAXGEMM_HOST_DEVICE constexpr bool is_swizzled() const {
    return is_k_major || element_bytes == 1;
  }
  // From a piece's distance in the lines laid end to end.
  JAXGEMM_HOST_DEVICE constexpr uint32_t place(uint32_t distance) const {
    const uint32_t keys = is_k_major ? kRowPieces - 1 : is_swizzled() ? kRowPieces / 2 - 1 : 0;
    return distance ^ (distance / kSwizzleBytes & keys) * kVectorBytes;
  }
  JAXGEMM_HOST_DEVICE constexpr uint32_t place(uint32_t line, uint32_t piece) const {
    return place(line * line_bytes() + piece * kVectorBytes);
  }
};

}  // namespace jaxgemm
