#pragma once

#include "portable/instances.h"
#include "ptx/control.cuh"

namespace jaxgemm {

// Where a thread's warp stands in its tile, and in a stage's K.
template <ThreadblockConfig kConfig>
struct WarpPlace {
  static constexpr int kColumns = kConfig.warp_columns(), kSlices = kConfig.warp_slices();
  static constexpr int kM = kConfig.warp.m, kN = kConfig.warp.n;

  uint32_t index = ptx::fresh_thread_index() / kWarpThreads;
  uint32_t slice = index % kSlices;
  uint32_t row = index / kSlices / kColumns * kM, column = index / kSlices % kColumns * kN;
};

}  // namespace jaxgemm
