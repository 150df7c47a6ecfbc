#pragma once

#include "plan/family.h"

namespace jaxgemm {

// Runs what no other kernel can, an element to a thread.
class ReferenceKernel : public Kernel {
 public:
  using Kernel::Kernel;

  bool accepts(const Checks&) const override { return true; }
  Tier tier(const MatrixView&, std::span<const Kernel* const>) const override {
    return Tier::kLastResort;
  }
  std::vector<Plan> candidates(const MatrixView& view, const Device& device, const Limits&,
                               std::string*) const override {
    const double k = view.k.size * extent(view.outer_k);
    const double outputs = view.m.size * view.n.size * extent(view.batch);
    return {{.kernel = this,
             .microseconds = 3 + k * std::max(0.05, outputs / (device.sm_count * 4e3))}};
  }
  std::vector<const void*> entries() const override;
  void launch(const Launch& launch) const override;
};

inline constexpr char kReferenceKernel[] = "sm75_simt_reference_align1";

inline Kernels reference_family(Kind kind) {
  Kernels kernels;
  if (kind != Kind::kPlain) return kernels;
  kernels.push_back(
      std::make_unique<ReferenceKernel>(KernelSpec{.name = kReferenceKernel,
                                                   .instruction = "simt",
                                                   .min_compute_capability = kTuring,
                                                   .max_compute_capability = kEveryLaterGpu,
                                                   .takes_anything = true}));
  return kernels;
}

// Computes a product of any kind whose buffers are in the host's memory, for tests without a GPU.
void compute_on_host(const MatrixView& view);

}  // namespace jaxgemm
