#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

#include "core/text.h"

namespace jaxgemm {

struct CudaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw CudaError(text("CUDA failed to ", action, ": ", cudaGetErrorString(status), " (",
                       cudaGetErrorName(status), ")"));
}

}  // namespace jaxgemm
