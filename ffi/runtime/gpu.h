// The CUDA runtime, as the rest uses it: devices, launches and streams. Failures throw CudaError.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "core/device.h"
#include "core/portable.h"

namespace jaxgemm {

struct CudaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw CudaError(text("CUDA failed to ", action, ": ", cudaGetErrorString(status), " (",
                       cudaGetErrorName(status), ")"));
}

int current_ordinal();
// Each GPU is read once.
const Device& query_device(int ordinal);
const Device& current_device();

// As 1000 * major + 10 * minor; 0 without a driver.
int driver_version();

struct LaunchShape {
  int64_t blocks;
  int threads;
  uint32_t cluster_blocks = 1;
  int shared_bytes = 0;
  // Lets the kernel start while the one before it drains. It must then call
  // ptx::wait_for_previous_kernel before it touches global memory.
  bool starts_early = false;
  // Loads into registers wait in L1, so they need all of it that shared memory leaves.
  bool needs_l1 = false;
};

// Launches a kernel that takes `*params` as its one argument.
void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream);

// Loads a kernel on the current GPU, as its first launch would otherwise do.
void load_kernel(const void* kernel);

// How many kernels load_kernel has loaded, and how many were left to their first launch. A kernel
// counts once for each GPU.
std::pair<int64_t, int64_t> kernel_loads();

inline constexpr int kMostBranches = 4;

// Calls `launch(branch, its stream)` for each branch. They all follow what `stream` holds, run
// beside each other, and precede whatever it is given next. In a graph they become its branches.
void fork_and_join(cudaStream_t stream, int branches,
                   const std::function<void(int, cudaStream_t)>& launch);

}  // namespace jaxgemm
