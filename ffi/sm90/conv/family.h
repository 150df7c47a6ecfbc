#pragma once

#include "sm90/family.h"

namespace jaxgemm {

class ConvKernel : public WgmmaKernel {
 public:
  using WgmmaKernel::WgmmaKernel;

  bool accepts(const Checks& check) const override;
  std::vector<Plan> candidates(const MatrixView& view, const Device& device, const Limits& limits,
                               std::string* why_not) const override;
  std::string describe(const Explanation& explanation) const override;
  void launch(const Launch& launch) const override;

 private:
  // Of K, from one tap of a convolution to the next. Where TMA could run, gathering keeps the same
  // channels together in an instruction, and so gives the same bits.
  int64_t tap_pitch(const MatrixView& view) const {
    constexpr int kVector = kVectorBytes / 2;
    return round_up<int64_t>(view.k.size, tile.loader == Loader::kTma  ? kTileK
                                          : view.k.size % kVector == 0 ? kInstructionK
                                                                       : kVector);
  }
};

}  // namespace jaxgemm
