// A convolution is priced as a dense batch of its phases, each with the mean count of taps.
#include <cmath>

#include "plan/candidates.h"

namespace jaxgemm {

std::vector<Plan> conv_plans(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                             std::string* why_not) {
  const Convolution& conv = view.convolution;
  const double taps = 1.0 * extent(view.outer_k) / (conv.y.tap_step * conv.x.tap_step);
  const double steps = taps * kernel.tap_pitch(view) / kTileK;
  MatrixView typical = view;
  typical.convolution = {};
  typical.outer_k.front().size = std::max(1.0, std::round(steps / view.inner_steps()));
  typical.batch.front().stride[kB] = view.n.size * view.k.size * typical.outer_k.front().size;
  typical.batch.front().stride[kD] = view.m.size * view.n.size;
  std::vector<Plan> plans = unsplit_plans(kernel, typical, device, why_not);
  // Each tap reads the input again.
  for (Plan& plan : plans) plan.evicts_first[kA] = false;
  return plans;
}

}  // namespace jaxgemm
