
#include <array>
#include <exception>
#include <map>
#include <memory>

#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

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
