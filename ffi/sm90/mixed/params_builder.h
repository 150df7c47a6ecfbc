// Turns the planner's view of a mixed-input problem into what its kernels take.
#pragma once

#include "codes/mixed_params.h"
#include "plan/plan.h"

namespace jaxgemm {

// `input` says where a and b are, and `output` where their product goes. Throws CudaError.
MixedParams make_mixed_params(const Plan& plan, const MatrixView& input, const MatrixView& output,
                              uintptr_t workspace);

}  // namespace jaxgemm
