// The ways in which one kernel can run a problem.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace jaxgemm {

// For a kernel that can implement the problem. `slice_steps` fixes the order of summation, and 0
// leaves it open. If there is no way, `why_not` gets the reason.
std::vector<Plan> candidate_plans(const KernelSpec& kernel, const MatrixView& view,
                                  const Device& device, int64_t slice_steps,
                                  int64_t workspace_bytes, std::string* why_not = nullptr);

}  // namespace jaxgemm
