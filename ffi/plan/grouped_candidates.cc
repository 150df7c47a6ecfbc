// The host never sees the sizes. So a grouped product is priced as a batch of typical groups, and
// then laid out for any.
#include <cmath>
#include <numeric>

#include "core/text.h"
#include "plan/candidates.h"
#include "plan/cost_model.h"

namespace jaxgemm {
namespace {

struct GroupedFit : Fit {
  // A factor. Blocks that take items in a fixed order end at different times, and drift apart in
  // L2.
  JAXGEMM_FITTED(fixed_order);
  // An exponent. Long groups meet the power limit, and narrow tiles spend more of it on loads.
  JAXGEMM_FITTED(narrow_tile);
};
constexpr GroupedFit kFit{{"grouped"}};

class TypicalGroups {
 public:
  TypicalGroups(const KernelSpec& kernel, const MatrixView& view)
      : view_(view),
        strip_rows_(kernel.strip_rows()),
        mean_rows_(1.0 * view.grouping.segment_rows / view.grouping.all_groups),
        filled_share_(-std::expm1(-mean_rows_)) {}

  // Their mean count, in a group that is not empty.
  double strips() const {
    if (view_.grouping.ragged == Ragged::kDepth) return 1;
    // Routers are uneven. Half are taken to spread their sizes evenly, and half to have a long
    // tail.
    const double strips = rows() / strip_rows_;
    return std::midpoint(std::max(1.0, strips + 0.5), -1 / std::expm1(-1 / strips));
  }

  // As a dense batch, each of whose matrices has that many strips.
  MatrixView batch(int64_t strips) const {
    MatrixView typical = view_;
    typical.grouping = {};
    typical.batch.resize(1);
    Axis& matrices = typical.batch.front();
    if (view_.grouping.ragged == Ragged::kDepth) {
      typical.k.size = std::ceil(mean_rows_ + std::min<double>(mean_rows_, view_.step_k() / 2));
      for (Role role : {kA, kB}) matrices.stride[role] = typical.k.size * view_.k.stride[role];
      return typical;
    }
    matrices.size = std::ceil(filled_share_ * view_.grouping.batch * view_.grouping.groups);
    const int64_t least = strips > 1 ? (strips - 1) * strip_rows_ + strip_rows_ / 2 : 1;
    typical.m.size = std::clamp<int64_t>(std::ceil(rows()), least, strips * strip_rows_);
    for (Role role : {kA, kD}) matrices.stride[role] = typical.m.size * view_.m.stride[role];
    return typical;
  }

 private:
  double rows() const { return mean_rows_ / filled_share_; }

  const MatrixView& view_;
  int strip_rows_;
  double mean_rows_, filled_share_;
};

// Priced between the whole counts of strips on either side of the mean.
std::vector<Plan> typical_plans(const KernelSpec& kernel, const MatrixView& view,
                                const Device& device, std::string* why_not) {
  const TypicalGroups groups(kernel, view);
  const double fewer = std::floor(groups.strips()), share_with_more = groups.strips() - fewer;
  std::vector<Plan> plans = unsplit_plans(kernel, groups.batch(fewer), device, why_not);
  std::vector<Plan> longer;
  if (share_with_more > 0) longer = unsplit_plans(kernel, groups.batch(fewer + 1), device);
  for (Plan& plan : plans) {
    const auto twin = std::ranges::find(longer, plan.residency, &Plan::residency);
    if (twin != longer.end())
      plan.microseconds = std::lerp(plan.microseconds, twin->microseconds, share_with_more);
    if (!kernel.tile.draws_items() && plan.order.items > plan.order.clusters)
      plan.microseconds *= kFit.fixed_order;
    if (fewer > 2) plan.microseconds *= std::pow(256.0 / kernel.tile_n, kFit.narrow_tile);
  }
  return plans;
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
  std::vector<Plan> plans = typical_plans(kernel, view, device, why_not);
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
