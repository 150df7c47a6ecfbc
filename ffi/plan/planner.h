// Problem + Device -> Plan. Pure and host-only.
#pragma once

#include <span>

#include "plan/candidates.h"

namespace jaxgemm {

class Planner {
 public:
  // Keeps references to its arguments.
  Planner(const MatrixView& view, const Device& device, std::span<const KernelSpec> kernels,
          const Request& request);

  // The cheapest plan of any kernel that the request allows.
  Plan best() const;
  bool allows(const KernelSpec& kernel) const;
  // The cheapest plan of one kernel. If it has none, `why_not` gets the reason.
  Plan best_of(const KernelSpec& kernel, std::string* why_not = nullptr) const;

 private:
  // The plan at aligned addresses, if some are not. A base address must not change the bits.
  Plan aligned_plan(const Device& whole) const;
  int64_t fixed_slice_steps(const Plan& aligned) const;

  const MatrixView& view_;
  Device device_;
  std::span<const KernelSpec> kernels_;
  const Request& request_;
  FixedSlices slices_;
  std::optional<Scaling> scaling_;
};

}  // namespace jaxgemm
