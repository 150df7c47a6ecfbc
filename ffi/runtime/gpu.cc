#include "runtime/gpu.h"

#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace jaxgemm {
namespace {

Device read_device(int ordinal) {
  cudaDeviceProp properties;
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU");
  int memory_khz;
  check_cuda(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, ordinal),
             "read the memory clock");
  constexpr double kTransfersPerClock = 2;
  return {
      .name = properties.name,
      .compute_capability = 10 * properties.major + properties.minor,
      .sm_count = properties.multiProcessorCount,
      .shared_memory_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
      .l2_bytes = properties.l2CacheSize,
      .memory_bytes_per_second =
          kTransfersPerClock * memory_khz * 1e3 * properties.memoryBusWidth / 8,
  };
}

// Never held while CUDA loads, which may wait for a launch by another thread.
std::mutex mutex;
std::set<std::pair<const Device*, const void*>> loaded;
KernelLoads loads;

void note_load(const Device& device, const void* kernel, int64_t KernelLoads::* count) {
  const std::lock_guard lock(mutex);
  loads.*count += loaded.insert({&device, kernel}).second;
}

}  // namespace

const Device& query_device(int ordinal) {
  static std::mutex mutex;
  static std::map<int, Device> devices;
  const std::lock_guard lock(mutex);
  auto found = devices.find(ordinal);
  if (found == devices.end()) found = devices.emplace(ordinal, read_device(ordinal)).first;
  return found->second;
}

int current_ordinal() {
  int ordinal;
  check_cuda(cudaGetDevice(&ordinal), "find the current GPU");
  return ordinal;
}

const Device& current_device() { return query_device(current_ordinal()); }

int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

void load_kernel(const void* kernel) {
  cudaFuncAttributes attributes;
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  note_load(current_device(), kernel, &KernelLoads::ahead);
}

KernelLoads kernel_loads() {
  const std::lock_guard lock(mutex);
  return loads;
}

void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream) {
  const Device& device = current_device();
  note_load(device, kernel, &KernelLoads::at_launch);
  if (shape.shared_bytes > 0) {
    // The limit belongs to one GPU's copy of the kernel, so it is not set just once. It is always
    // the GPU's own, or another thread's smaller launch could lower it under this one.
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    device.shared_memory_bytes),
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
  if (shape.starts_early && device.compute_capability == kHopper) {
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
