#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace jaxgemm {

inline constexpr int kMostBranches = 4;

// Calls `launch(branch, its stream)` for each branch. They all follow what `stream` holds, run
// beside each other, and precede whatever it is given next. Under capture they become branches of
// the graph. Throws CudaError.
void fork_and_join(cudaStream_t stream, int branches,
                   const std::function<void(int, cudaStream_t)>& launch);

}  // namespace jaxgemm
