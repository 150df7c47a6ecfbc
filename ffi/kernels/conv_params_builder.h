#pragma once

#include "blocks/conv_params.h"
#include "plan/plan.h"

namespace jaxgemm {

// Encodes tensor maps, and throws CudaError.
ConvParams make_conv_params(const Plan& plan, const MatrixView& view);

}  // namespace jaxgemm
