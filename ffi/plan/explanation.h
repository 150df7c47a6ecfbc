// The planner's choice in words. Too slow for every call, so handlers ask only after a failure.
#pragma once

#include <vector>

#include "plan/planner.h"

namespace jaxgemm {

struct Verdict {
  const KernelSpec* kernel;
  Plan plan;            // its best, if it has any
  std::string why_not;  // empty for the chosen kernel
};

struct Explanation {
  Plan plan;
  std::string reason;             // for the choice or, if there is none, the whole error message
  std::vector<Verdict> verdicts;  // one for each kernel that the request allows
};

Explanation explain_plan(const MatrixView& view, const Device& device,
                         std::span<const KernelSpec> kernels, const Request& request);

}  // namespace jaxgemm
