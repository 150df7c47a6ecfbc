#pragma once

#include "sm90/family.h"

namespace jaxgemm {

// For tf32, 8-bit and split f32 operands, which wgmma reads K-major only.
class KMajorKernel : public WgmmaKernel {
 public:
  using WgmmaKernel::WgmmaKernel;

  Tier tier(const MatrixView& view, std::span<const Kernel* const> allowed) const override;
  std::string describe(const Explanation& explanation) const override;
  void launch(const Launch& launch) const override;

 private:
  bool accepts_types(const Checks& check) const override;
  WorkspaceLayout workspace(const MatrixView& view, const KSplit& split) const override;
};

}  // namespace jaxgemm
