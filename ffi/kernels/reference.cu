#include "kernels/launch.h"
#include "kernels/reference.h"
#include "runtime/launch_kernel.h"

namespace jaxgemm {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMaxBlocks = 1 << 20;

__global__ void __launch_bounds__(kThreads, 1)
    simt_reference(const __grid_constant__ ReferenceProduct product) {
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < product.elements();
       i += step) {
    product.compute(i);
  }
}

}  // namespace

void launch_reference(const MatrixView& view, cudaStream_t stream) {
  const ReferenceProduct product(view);
  const int blocks = std::min(kMaxBlocks, ceil_div<int64_t>(product.elements(), kThreads));
  launch_kernel(reinterpret_cast<const void*>(&simt_reference), &product,
                {.blocks = blocks, .threads = kThreads}, stream);
}

}  // namespace jaxgemm
