// What the handlers remember of their plans.
#pragma once

#include <map>

#include "plan/family.h"

namespace jaxgemm {

// The planner's choice among all kernels, remembered, since a handler runs on every eager call.
// Throws std::invalid_argument, with each kernel's reason, if there is none.
Plan cached_plan(const MatrixView& view, const Device& device, const Request& request);

// So that tests can tell which kernel ran. Those never chosen are left out.
void count_choice(const KernelSpec& kernel);
std::map<std::string, int64_t> kernel_counts();

}  // namespace jaxgemm
