#pragma once

#include "plan/plan.h"
#include "sm90/conv/params.h"

namespace jaxgemm {

// Encodes tensor maps, and throws CudaError.
ConvParams make_conv_params(const Plan& plan, const MatrixView& view);

}  // namespace jaxgemm
