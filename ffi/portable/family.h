#pragma once

#include "plan/candidates.h"
#include "portable/instances.h"

namespace jaxgemm {

class ThreadblockKernel : public TiledKernel {
 public:
  using TiledKernel::TiledKernel;

  const ThreadblockConfig config = kThreadblockInstances[instance];

  bool accepts(const Checks& check) const override;
  Tier tier(const MatrixView& view, std::span<const Kernel* const> allowed) const override;
  Plan exact_plan(const MatrixView& view, const Device& device) const override;
  std::string label(const Plan& plan) const override;
  std::string describe(const Explanation& explanation) const override;
  void launch(const Launch& launch) const override;

 private:
  std::vector<Reduction> reductions(const MatrixView& view, uint32_t slices,
                                    bool imposed) const override;
  void add_plans(std::vector<Plan>& plans, Plan outline, const MatrixView& view,
                 const Device& device) const override;
  void fit_groups(Plan& plan, const MatrixView& view, const Device&) const override {
    plan.order = grouped_order(view, plan.order.split, kMaxDimension);
  }

  bool accepts_codes(const Checks& check) const;
  // With the ring that lets `resident` blocks share an SM.
  Plan complete(Plan plan, int resident, const MatrixView& view, const Device& device) const;
  double microseconds(const Plan& plan, const MatrixView& view,
                      const Device& device) const override;
};

}  // namespace jaxgemm
