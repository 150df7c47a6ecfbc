#include "runtime/gpu.h"

#include <array>
#include <exception>
#include <map>
#include <memory>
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
int64_t loads_ahead = 0, loads_at_launch = 0;

void note_load(const Device& device, const void* kernel, int64_t& count) {
  const std::lock_guard lock(mutex);
  count += loaded.insert({&device, kernel}).second;
}

class SideStream {
 public:
  SideStream() {
    cudaStream_t stream;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    stream_.reset(stream);
    cudaEvent_t event;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    event_.reset(event);
  }

  cudaStream_t get() const { return stream_.get(); }
  void fork_from(cudaStream_t main) const { order(main, get()); }
  void join(cudaStream_t main) const { order(get(), main); }

 private:
  void order(cudaStream_t earlier, cudaStream_t later) const {
    check_cuda(cudaEventRecord(event_.get(), earlier), "record an event");
    check_cuda(cudaStreamWaitEvent(later, event_.get()), "wait for an event");
  }

  std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> stream_{nullptr, cudaStreamDestroy};
  std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> event_{nullptr, cudaEventDestroy};
};

using SideStreams = std::array<SideStream, kMostBranches - 1>;

// A stream stays in a capture until its caller ends that, so no other thread may borrow it.
const SideStreams& side_streams() {
  thread_local std::map<int, SideStreams> by_device;
  return by_device[current_ordinal()];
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
  note_load(current_device(), kernel, loads_ahead);
}

std::pair<int64_t, int64_t> kernel_loads() {
  const std::lock_guard lock(mutex);
  return {loads_ahead, loads_at_launch};
}

void launch_kernel(const void* kernel, const void* params, const LaunchShape& shape,
                   cudaStream_t stream) {
  const Device& device = current_device();
  note_load(device, kernel, loads_at_launch);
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
    attributes[count++].val.clusterDim = {shape.cluster_blocks, 1, 1};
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

void fork_and_join(cudaStream_t stream, int branches,
                   const std::function<void(int, cudaStream_t)>& launch) {
  if (branches == 0) return;
  if (branches == 1) return launch(0, stream);
  const SideStreams& sides = side_streams();
  for (int i = 1; i < branches; ++i) sides.at(i - 1).fork_from(stream);
  // XLA reuses the buffers after an error too, so what was launched is joined in any case.
  std::exception_ptr failure;
  try {
    for (int i = 0; i < branches; ++i) launch(i, i == 0 ? stream : sides[i - 1].get());
  } catch (...) {
    failure = std::current_exception();
  }
  for (int i = 1; i < branches; ++i) sides[i - 1].join(stream);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace jaxgemm
