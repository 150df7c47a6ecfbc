#pragma once

#include "plan/plan.h"

namespace jaxgemm {

double reference_microseconds(const MatrixView& view, const Device& device);

double direct_microseconds(const KSplit& split, const MatrixView& view, const Device& device);

// From the end of the previous kernel to the end of the plan's last, with operands not in L2.
double wgmma_microseconds(const Plan& plan, const MatrixView& view, const Device& device);

}  // namespace jaxgemm
