#pragma once

#include "sm90/family.h"
#include "sm90/mixed/instances.h"

namespace jaxgemm {

// For a narrow operand against a 16-bit one.
class MixedKernel : public WgmmaKernel {
 public:
  using WgmmaKernel::WgmmaKernel;

  const MixedConfig config = kMixedInstances[instance];

  void launch(const Launch& launch) const override;

 private:
  bool accepts_types(const Checks& check) const override;
  int64_t stream_run(const TileGrid& tiles, int64_t steps, const Device& device) const override;
  // An SM widens no faster than its share of memory delivers, so a second wave must be well filled.
  double full_waves() const override { return config.is_skinny() ? 1.5 : 1; }
  StageLayout ring(const MatrixView& view, const TileOrder& order, int room,
                   int64_t steps) const override;
  double wanted_stages(const Plan& plan, double steps_in_flight) const override;
  double microseconds(const Plan& plan, const MatrixView& view,
                      const Device& device) const override;
};

}  // namespace jaxgemm
