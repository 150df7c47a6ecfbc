// Loads and starts kernels. Both throw CudaError on failure.
#pragma once

#include "plan/plan.h"

namespace jaxgemm {

// All the passes of a plan. `workspace` holds plan.workspace.bytes(), aligned to 16.
void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, CUstream_st* stream);

// Everything that a plan for that kind of product can launch on the current GPU, if a and b are
// stored in these types.
void load_kernels(Kind kind, DType a, DType b);

}  // namespace jaxgemm
