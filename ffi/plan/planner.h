// Problem + Device -> Plan. Pure and host-only.
#pragma once

#include <span>

#include "plan/candidates.h"

namespace jaxgemm {

// Kinds of kernel, from the best. Each may sum in an order of its own, so a later kind is taken
// only where no earlier one can run, even if it would be quicker. A tiny problem then gets the same
// bits as its larger neighbours.
enum class Tier { kHopper, kAmpereMma, kTuringMma, kWmma, kSimt, kReference };

// What tells one kernel's plans apart, as in "4x16-cluster-half": 4 slices of 16 steps.
std::string label_of(const Plan& plan);

class Planner {
 public:
  // Keeps references to its arguments.
  Planner(const MatrixView& view, const Device& device, std::span<const KernelSpec> kernels,
          const Request& request);

  // The cheapest plan of any kernel that the request allows.
  Plan best() const;
  bool allows(const KernelSpec& kernel) const;
  Tier tier(const KernelSpec& kernel) const;
  // Those of one kernel. If it has none, `why_not` gets the reason.
  std::vector<Plan> plans_of(const KernelSpec& kernel, std::string* why_not = nullptr) const;
  // The cheapest of them, or the one that the request labels.
  Plan best_of(const KernelSpec& kernel, std::string* why_not = nullptr) const;

 private:
  // The plan at aligned addresses, if some are not. A base address must not change the bits.
  Plan aligned_plan(const Device& whole) const;
  int64_t fixed_slice_steps(const Plan& aligned) const;
  bool keeps_rounding(const KernelSpec& kernel) const;
  bool is_better(const Plan& plan, const Plan& best) const;

  const MatrixView& view_;
  Device device_;
  std::span<const KernelSpec> kernels_;
  const Request& request_;
  std::string glob_, label_;
  FixedSlices slices_;
  bool allows_wgmma_;
  // How a mixed-input kernel must round its weights and order its sums, if that is fixed.
  std::optional<Scaling> scaling_;
  std::optional<int> summation_;
  std::optional<bool> splits_f32_;
};

}  // namespace jaxgemm
