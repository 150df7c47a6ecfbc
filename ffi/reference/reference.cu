#include "reference/family.h"
#include "reference/reference.h"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMaxBlocks = 1 << 20;

template <class Job>
__global__ void __launch_bounds__(kThreads, 1) simt_reference(const __grid_constant__ Job job) {
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < job.elements(); i += step) {
    job.compute(i);
  }
}

template <class Job>
const void* entry_of() {
  return reinterpret_cast<const void*>(&simt_reference<Job>);
}

template <class Job>
void launch_job(const Job& job, cudaStream_t stream) {
  const int blocks = std::min(kMaxBlocks, ceil_div<int64_t>(job.elements(), kThreads));
  launch_kernel(entry_of<Job>(), &job, {.blocks = blocks, .threads = kThreads}, stream);
}

}  // namespace

void ReferenceKernel::launch(const Launch& launch) const {
  launch_job(ReferenceProduct(launch.input), launch.stream);
}

std::vector<const void*> ReferenceKernel::entries() const { return {entry_of<ReferenceProduct>()}; }

void launch_reference_quantize(const Quantization& problem, cudaStream_t stream) {
  launch_job(ReferenceQuantization(problem), stream);
}

void load_reference_quantize() { load_kernel(entry_of<ReferenceQuantization>()); }

}  // namespace jaxgemm
