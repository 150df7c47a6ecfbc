// The host never sees the sizes. So a grouped product is priced as a batch of typical groups, and
// then laid out for any.
#include <cmath>

#include "plan/candidates.h"
#include "plan/text.h"

namespace jaxgemm {
namespace {

// Routers are uneven, so sizes are taken to fall off exponentially. This is the mean count of
// pieces in a group that is not empty.
double pieces_of_a_group(double mean_rows, int piece_rows) {
  return -1 / std::expm1(-piece_rows / mean_rows);
}

MatrixView typical_groups(const KernelSpec& kernel, const MatrixView& view) {
  const Grouping& grouping = view.grouping;
  const double mean_rows = 1.0 * grouping.segment_rows / grouping.all_groups;
  const double groups = 1.0 * grouping.batch * grouping.groups;
  MatrixView typical = view;
  typical.grouping = {};
  typical.batch.resize(1);
  Axis& matrices = typical.batch.front();
  if (grouping.ragged == Ragged::kDepth) {
    typical.k.size = std::ceil(mean_rows + std::min<double>(mean_rows, view.step_k() / 2));
    for (Role role : {kA, kB}) matrices.stride[role] = typical.k.size * view.k.stride[role];
    return typical;
  }
  const int strip_rows = kernel.strip_rows();
  const double filled_share = -std::expm1(-mean_rows), rows = mean_rows / filled_share;
  const double strips = rows < 2 ? 1 : pieces_of_a_group(rows, strip_rows);
  const double whole_strips = std::round(strips);
  matrices.size = std::ceil(groups * filled_share * strips / whole_strips);
  typical.m.size = whole_strips > 1 ? whole_strips * strip_rows : std::ceil(rows / strips);
  for (Role role : {kA, kD}) matrices.stride[role] = typical.m.size * view.m.stride[role];
  return typical;
}

// Its items are the most that any sizes can give.
TileOrder order_of_strips(const KernelSpec& kernel, const MatrixView& view, const KSplit& split,
                          int64_t blocks) {
  const TileGrid grid = tile_grid(kernel, view);
  const int64_t strip_items = kernel.takes_codes() ? grid.cluster_rows() : grid.cluster_columns();
  TileOrder order{};
  order.n = grid.n;
  order.tile_m = grid.tile_m;
  order.tile_n = grid.tile_n;
  order.multicast = grid.multicast;
  order.cluster_blocks = grid.multicast.size();
  order.split = split;
  order.item_steps = split.steps;
  order.matrix_items = FastDivmod(strip_items);
  order.items = view.grouping.most_strips(kernel.strip_rows()) * strip_items;
  order.clusters = std::min<int64_t>(order.items, blocks / order.cluster_blocks);
  return order;
}

void lay_out(Plan& plan, const MatrixView& view, const Device& device, const KSplit& split) {
  const KernelSpec& kernel = *plan.kernel;
  const int64_t blocks = kernel.is_threadblock()                ? kMaxDimension
                         : plan.residency == Residency::kPaired ? 2 * device.sm_count
                                                                : device.sm_count;
  plan.order = view.grouping.ragged == Ragged::kRows
                   ? order_of_strips(kernel, view, split, blocks)
                   : make_tile_order(tile_grid(kernel, view), split, blocks);
  if (kernel.is_threadblock()) return;
  const uint32_t useful_stages = plan.stages.stages.divisor();
  plan.stages = (kernel.family == Family::kMixed ? make_mixed_stage_layout : make_stage_layout)(
      kernel, view, shared_room(device, plan.residency), plan.order.steps_of_a_block(), 1);
  // A ring that suits the typical group would starve a deep one, or run dry between short tiles.
  if (view.grouping.ragged == Ragged::kRows && kernel.family != Family::kMixed)
    plan.stages.stages = FastDivmod(std::min(useful_stages, plan.stages.stages.divisor()));
}

}  // namespace

std::vector<Plan> grouped_plans(const KernelSpec& kernel, const MatrixView& view,
                                const Device& device, int64_t workspace_bytes,
                                std::string* why_not) {
  const KSplit whole{static_cast<uint32_t>(view.steps()), static_cast<uint32_t>(view.steps())};
  const WorkspaceLayout workspace = make_workspace_layout(kernel, view, whole);
  const int64_t room =
      std::min(workspace_bytes, workspace_budget(kernel, view, device) + workspace.table_bytes);
  if (workspace.bytes() > room) {
    if (why_not) *why_not = lacking_workspace(workspace.bytes(), room);
    return {};
  }
  const MatrixView typical = typical_groups(kernel, view);
  std::vector<Plan> plans = candidate_plans(kernel, typical, device, {typical.steps()},
                                            Request{}.workspace_bytes, why_not);
  for (Plan& plan : plans) {
    plan.workspace = workspace;
    lay_out(plan, view, device, whole);
  }
  std::erase_if(plans, [&](const Plan& plan) {
    return plan.shared_bytes() > shared_room(device, plan.residency);
  });
  if (plans.empty() && why_not && why_not->empty()) *why_not = kLackingSharedMemory;
  return plans;
}

}  // namespace jaxgemm
