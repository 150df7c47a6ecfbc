// A thread's part of wgmma's register operand in one step.
//
// Lane 4g + t of warp w has rows 16w + 2g and the next. wgmma takes them for rows g and g + 8 of
// the warp; that the two are neighbours suits both the codes' bytes and the result's stores.
#pragma once

#include "codes/mixed_config.h"
#include "device/thread_index.cuh"

namespace jaxgemm {

inline constexpr int kStepInstructions = kTileK / kInstructionK;

// Pair i is in the thread's row i % 2, and starts at k = 8 (i / 2) + 2t.
struct Fragments {
  static constexpr int kPairs = 4 * kStepInstructions;

  uint32_t pairs[kPairs];

  // Replaces each pair by `body(pair, i)`.
  __device__ void transform(auto body) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) pairs[i] = body(pairs[i], i);
  }
};

template <MixedConfig kConfig>
using Batch = Fragments[kConfig.batch_steps()];

}  // namespace jaxgemm
