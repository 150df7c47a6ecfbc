#pragma once

#include "plan/threadblock_config.h"
#include "ptx/fresh_index.cuh"

namespace jaxgemm {

// Where a thread's warp stands in its tile.
template <ThreadblockConfig kConfig>
struct WarpPlace {
  static constexpr int kColumns = kConfig.warp_columns(), kM = kConfig.warp.m, kN = kConfig.warp.n;

  uint32_t index = ptx::fresh_thread_index() / kWarpThreads;
  uint32_t row = index / kColumns * kM, column = index % kColumns * kN;
};

}  // namespace jaxgemm
