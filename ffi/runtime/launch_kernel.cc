#include "runtime/launch_kernel.h"

#include "runtime/cuda_error.h"
#include "runtime/device_query.h"

namespace jaxgemm {

void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream) {
  if (shape.shared_bytes > 0) {
    // The limit belongs to one GPU's copy of the kernel, so it is not set just once. It is always
    // the GPU's own, or another thread's smaller launch could lower it under this one.
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    current_device().shared_memory_bytes),
               "reserve shared memory");
  }
  cudaLaunchAttribute attributes[3] = {};
  unsigned count = 0;
  if (shape.cluster_blocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster_blocks), 1, 1};
  }
  if (shape.shared_bytes > 0 && !shape.needs_l1) {
    // Kernels share an SM only if they divide its L1 cache and shared memory alike.
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
  }
  // Only the code for Hopper has the instruction that waits.
  if (shape.starts_early && current_device().compute_capability == kHopper) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{
      .gridDim = dim3(shape.blocks),
      .blockDim = dim3(shape.threads),
      .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
      .stream = stream,
      .attrs = attributes,
      .numAttrs = count,
  };
  void* arguments[] = {const_cast<void*>(params)};
  check_cuda(cudaLaunchKernelExC(&config, kernel, arguments), "launch the kernel");
}

}  // namespace jaxgemm
