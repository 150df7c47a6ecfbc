// Problem + Device -> Plan. Pure and host-only.
#pragma once

#include "plan/family.h"

namespace jaxgemm {

class Planner {
 public:
  // Keeps references to its arguments.
  Planner(const MatrixView& view, const Device& device, const Kernels& kernels,
          const Request& request);

  // By the request.
  std::span<const Kernel* const> allowed() const { return allowed_; }
  // The cheapest plan of any of them.
  Plan best() const;
  Tier tier(const Kernel& kernel) const { return kernel.tier(view_, allowed_); }
  // Those of one kernel. If it has none, `why_not` gets the reason.
  std::vector<Plan> plans_of(const Kernel& kernel, std::string* why_not = nullptr) const;
  // The cheapest of them, or the one that the request labels.
  Plan best_of(const Kernel& kernel, std::string* why_not = nullptr) const;

 private:
  // Null if the kernel gives the bits that are asked for.
  const char* change_of_bits(const Kernel& kernel) const;
  bool is_better(const Plan& plan, const Plan& best) const;

  const MatrixView& view_;
  Device device_;
  const Request& request_;
  std::vector<const Kernel*> allowed_;
  std::string label_;
  Limits limits_;
  // That would run at aligned addresses, if some are not. A base address must not change the bits.
  const Kernel* aligned_kernel_;
};

// The planner's choice in words. Too slow for every call, so handlers ask only after a failure.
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
