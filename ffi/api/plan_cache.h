#pragma once

#include "plan/plan.h"

namespace jaxgemm {

struct Planned {
  MatrixView view;
  Plan plan;
  uintptr_t workspace;
};

// The planner's choice among all kernels, remembered, since a handler runs on every eager call.
// Throws std::invalid_argument, with each kernel's reason, if there is none.
Plan cached_plan(const MatrixView& view, const Device& device, const Request& request);

}  // namespace jaxgemm
