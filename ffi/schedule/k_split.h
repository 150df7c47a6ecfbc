// Split-K. Each slice of K is summed from zero in f32, and the slices are then added in order.
// So the bits of a result depend on the slices' length, and not on where they are added.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace jaxgemm {

enum class Reduction : uint8_t {
  kNone,
  kSerial,     // one block takes the slices in turn
  kBlock,      // each warp of a block takes one
  kCluster,    // each block of a cluster takes one, and they meet in shared memory
  kWorkspace,  // any block takes one and stores it; a second kernel adds them up
  kStream,     // likewise, but slices end where a block's share of all the work does
};

inline const char* name_of(Reduction reduction) {
  constexpr const char* kNames[] = {"none", "serial", "block", "cluster", "workspace", "stream"};
  return kNames[static_cast<int>(reduction)];
}

inline constexpr int kMaxClusterSlices = 8;
// Adding to it changes nothing, not even the sign of a zero.
inline constexpr float kEmptySum = -0.0f;

struct KSplit {
  uint32_t steps = 1, slice_steps = 1;  // of the mainloop; the last slice may be short
  Reduction reduction = Reduction::kNone;

  // The most that any tile has.
  JAXGEMM_HOST_DEVICE uint32_t slices() const {
    return ceil_div(steps, slice_steps) + (reduction == Reduction::kStream);
  }
  JAXGEMM_HOST_DEVICE bool uses_workspace() const { return reduction >= Reduction::kWorkspace; }
  bool spans_blocks() const { return reduction == Reduction::kCluster || uses_workspace(); }
};

}  // namespace jaxgemm
