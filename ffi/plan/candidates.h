// The ways in which one kernel can run a problem.
#pragma once

#include <vector>

#include "core/text.h"
#include "plan/plan.h"

namespace jaxgemm {

inline int shared_room(const Device& device, Residency residency) {
  return device.shared_room(residency == Residency::kWhole ? 1 : 2);
}

inline std::string lacking_workspace(int64_t needed, int64_t room) {
  return text("needs ", needed, " bytes of workspace, but may use ", room);
}
inline constexpr char kLackingSharedMemory[] = "its stages do not fit in shared memory";

// An order of summation that a plan must keep.
struct FixedSlices {
  int64_t steps = 0;  // 0 leaves it open
  bool streamed = false;
};

// For a kernel that can implement the problem. If there is no way, `why_not` gets the reason.
std::vector<Plan> candidate_plans(const KernelSpec& kernel, const MatrixView& view,
                                  const Device& device, FixedSlices fixed, int64_t workspace_bytes,
                                  std::string* why_not = nullptr);

// Those that sum K in one slice, with any workspace.
inline std::vector<Plan> unsplit_plans(const KernelSpec& kernel, const MatrixView& view,
                                       const Device& device, std::string* why_not = nullptr) {
  return candidate_plans(kernel, view, device, {view.steps()}, Request{}.workspace_bytes, why_not);
}

// The candidates for a grouped product.
std::vector<Plan> grouped_plans(const KernelSpec& kernel, const MatrixView& view,
                                const Device& device, int64_t workspace_bytes,
                                std::string* why_not = nullptr);

// And for a convolution.
std::vector<Plan> conv_plans(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                             std::string* why_not = nullptr);

TileGrid tile_grid(const KernelSpec& kernel, const MatrixView& view);

// The kernel that takes over the flagged tiles of split f32.
Plan exact_plan(std::span<const KernelSpec> kernels, const MatrixView& view, const Device& device);

}  // namespace jaxgemm
