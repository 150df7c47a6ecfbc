#include "plan/stage_layout.h"

#include <algorithm>

namespace jaxgemm {
namespace {

// Consumers free a stage only once the next is full.
constexpr int kMinStages = 2;
constexpr int kSwizzleRows = 8;

}  // namespace

StageLayout make_stage_layout(const KernelSpec& kernel, const MatrixView& view, int room,
                              int64_t steps, int cluster_slices) {
  const auto realigned = [&](Role role) {
    return kernel.remedy == Remedy::kRealigned && !kernel.finds_aligned(view, role);
  };
  const auto box_rows = [&](Role role, int panels) -> uint32_t {
    if (panels > 1 || kernel.major(role) != Major::kK || realigned(role)) return kPanel;
    return std::min<int64_t>(kPanel, round_up<int64_t>(view.free_axis(role).size, kSwizzleRows));
  };
  const int a_panels = kernel.tile.a_panels();
  const int b_panels = ceil_div<int64_t>(std::min<int64_t>(kernel.tile_n, view.n.size), kPanel);
  const bool spills = realigned(kA) || realigned(kB);

  StageLayout layout;
  layout.a_rows = box_rows(kA, a_panels);
  layout.b_rows = box_rows(kB, b_panels);
  layout.b_offset = a_panels * layout.a_rows * kSwizzleBytes;
  layout.spill_offset = layout.b_offset + b_panels * layout.b_rows * kSwizzleBytes;
  layout.stage_bytes = layout.spill_offset + (spills ? (a_panels + b_panels) * kSpillBytes : 0);

  const int fixed_bytes = kernel.tile.staging_bytes() + kBarrierBytes;
  const int64_t useful = std::clamp<int64_t>(steps, kMinStages, kMaxStages);
  const int stages = std::min<int64_t>(useful, (room - fixed_bytes) / layout.stage_bytes);
  const int units = ceil_div<int64_t>(std::min<int64_t>(kernel.tile_n, view.n.size), kColumnUnit);
  const int warps = ceil_div<int64_t>(std::min<int64_t>(kernel.tile.m, view.m.size), kWarpRows);
  layout.units_per_owner = ceil_div(units, cluster_slices);
  const uint32_t inbox_bytes =
      cluster_slices > 1 ? warps * cluster_slices * layout.units_per_owner * kUnitBytes : 0;
  layout.stages = FastDivmod(stages);
  layout.ring_bytes = std::max(stages * layout.stage_bytes, inbox_bytes);
  layout.shared_bytes = layout.ring_bytes + fixed_bytes;
  return layout;
}

}  // namespace jaxgemm
