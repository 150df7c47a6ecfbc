// Turns the planner's view of a mixed-input problem into what its kernels take.
#pragma once

#include "plan/plan.h"
#include "sm90/mixed/params.h"

namespace jaxgemm {

// `input` says where a and b are, and `output` where their product goes. Throws CudaError.
MixedParams make_mixed_params(const Plan& plan, const MatrixView& input, const MatrixView& output,
                              uintptr_t workspace);

}  // namespace jaxgemm
