// Starts a planned kernel. Everything here throws CudaError on failure.
#pragma once

#include <cuda_runtime_api.h>

#include "plan/planner.h"

namespace jaxgemm {

void launch_reference(const MatrixView& view, cudaStream_t stream);
void launch_sm90_dense(const Plan& plan, const MatrixView& view, cudaStream_t stream);

inline void launch(const Plan& plan, const MatrixView& view, cudaStream_t stream) {
  switch (plan.kernel->family) {
    case Family::kReference:
      return launch_reference(view, stream);
    case Family::kWgmma:
      return launch_sm90_dense(plan, view, stream);
  }
}

}  // namespace jaxgemm
