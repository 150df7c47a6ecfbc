// The planner's choice in words. Too slow for every call, so handlers ask only after a failure.
#pragma once

#include <vector>

#include "plan/planner.h"

namespace jaxgemm {

struct Verdict {
  const Kernel* kernel;
  Plan plan;            // its best, if it has any
  std::string why_not;  // empty for the chosen kernel
};

struct Explanation {
  // Keeps references to its arguments.
  Explanation(const MatrixView& view, const Device& device, const Kernels& kernels,
              const Request& request);

  const MatrixView& view;
  const Device& device;
  const Kernels& kernels;
  const Request& request;
  Plan plan;
  std::string reason;             // for the choice or, if there is none, the whole error message
  std::vector<Verdict> verdicts;  // one for each kernel that the request allows

  // A remark on what keeps a tensor from alignment and what is done about it. Empty if nothing
  // does.
  std::string misalignment(Role role, const Axis& inner, std::string_view remedy) const;
};

}  // namespace jaxgemm
