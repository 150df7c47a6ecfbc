// Sends a block's first operands on their way to L2, as the first thing that it does. TMA can ask
// for them only most of a microsecond later, once its barriers and tensor maps are ready.
#pragma once

#include "blocks/mixed_params.h"
#include "blocks/thread_index.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// Warps 1 to 3 and the last warpgroup have nothing else to do yet.
__device__ __forceinline__ void take_head_start(const HeadStartParams& params) {
  const uint32_t warp = threadIdx.x / kWarpThreads;
  const bool takes_codes = warp >= 2 * kGroupWarps;
  if (warp == 0 || (warp >= kGroupWarps && !takes_codes)) return;
  const HeadStartParams::Lines& lines = params.lines[takes_codes ? 0 : warp];
  const uint32_t row = takes_codes ? threadIdx.x % kGroupThreads : lane_index();
  if (row >= lines.rows) return;
  const auto [quotient, remainder] = params.blocks(blockIdx.x);
  uint32_t offset =
      quotient * lines.quotient_bytes + remainder * lines.remainder_bytes + row * lines.pitch;
#pragma unroll
  for (int i = 0; i < HeadStartParams::kMostRepeats; ++i, offset += lines.repeat_bytes) {
    if (i < lines.repeats && offset < lines.span) ptx::prefetch_to_l2(lines.address + offset);
  }
}

}  // namespace jaxgemm
