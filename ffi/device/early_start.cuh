#pragma once

#include "ptx/control.cuh"
#include "schedule/k_split.h"

namespace jaxgemm {

// How a product signals. Only a slice sum starts early behind it, and without one the product may
// be its call's last kernel.
__device__ __forceinline__ void let_slice_sum_start(const KSplit& split) {
  if (split.uses_workspace()) ptx::let_next_kernel_start();
}

}  // namespace jaxgemm
