// Problem + Device -> Plan. Pure and host-only.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/kernel_spec.h"
#include "plan/tile_order.h"

namespace jaxgemm {

struct Plan {
  const KernelSpec* kernel = nullptr;  // none if nothing that matches can run the problem
  TileOrder order{};                   // for tiled kernels
  double microseconds = 0;             // the cost model's estimate
};

// The cheapest of the kernels that match `glob` ("" matches all) and can run the problem.
Plan make_plan(const MatrixView& view, const Device& device, std::span<const KernelSpec> kernels,
               const std::string& glob);

struct Verdict {
  const KernelSpec* kernel;
  std::optional<double> microseconds;  // if it can run the problem
  std::string why_not;                 // empty for the chosen kernel
};

struct Explanation {
  Plan plan;
  std::string reason;             // for the choice or, if there is none, the whole error message
  std::vector<Verdict> verdicts;  // one for each kernel that matches
};

// make_plan's choice, with the reasons that are too slow to build on every call.
Explanation explain_plan(const MatrixView& view, const Device& device,
                         std::span<const KernelSpec> kernels, const std::string& glob);

}  // namespace jaxgemm
