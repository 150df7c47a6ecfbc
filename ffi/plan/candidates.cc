#include "plan/candidates.h"

#include <set>

#include "plan/cost_model.h"

namespace jaxgemm {
namespace {

struct GroupedFit : Fit {
  // A factor. Blocks that take items in a fixed order end at different times, and drift apart in
  // L2.
  JAXGEMM_FITTED(fixed_order);
  JAXGEMM_FITTED(sliced);  // likewise, for slices of a ragged K
};
constexpr GroupedFit kFit{{"grouped"}};

// The host never sees the sizes. So a grouped product is priced as a batch of typical groups, and
// then laid out for any.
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

int64_t whole_slice(const KernelSpec& kernel, int64_t steps, int64_t length) {
  if (!kernel.takes_codes()) return length;
  return std::min(steps, round_up<int64_t>(length, kMixedSliceSteps));
}

// Lengths of slice worth pricing: the counts that a cluster holds, and those that fill the GPU.
std::set<int64_t> slice_lengths(const KernelSpec& kernel, const TileGrid& grid, int64_t steps,
                                const Device& device) {
  std::set<int64_t> lengths{steps};
  const int64_t blocks = grid.cluster_tiles() * grid.multicast.size();
  const int64_t filling = device.sm_count / blocks;
  for (int64_t slices :
       std::initializer_list<int64_t>{2, 3, 4, 6, 8, filling / 4, filling / 2, filling}) {
    if (slices > 1 && blocks * slices <= 3 * device.sm_count)
      lengths.insert(whole_slice(kernel, steps, ceil_div(steps, slices)));
  }
  return lengths;
}

// The long slices that end when the spare clusters are done with the short ones; else all of K.
int64_t streamed_length(const TileGrid& grid, int64_t steps, const Device& device) {
  constexpr int64_t kStoringSteps = 6;  // that a slice's sums take to leave
  const int64_t tiles = grid.cluster_tiles(), clusters = device.sm_count / grid.multicast.size();
  const int64_t long_slices = clusters / tiles, spare = clusters % tiles;
  if (long_slices == 0 || spare == 0) return steps;
  const int64_t turns = ceil_div(tiles, spare);
  const int64_t length =
      ceil_div(turns * steps + (turns - 1) * kStoringSteps, 1 + long_slices * turns);
  return long_slices * length < steps ? length : steps;
}

KSplit one_slice(const MatrixView& view) {
  const uint32_t steps = view.steps();
  return {steps, steps, needs_finish(view) ? Reduction::kWorkspace : Reduction::kNone};
}

std::string lacking_workspace(int64_t needed, int64_t room) {
  return text("needs ", needed, " bytes of workspace, but may use ", room);
}

constexpr char kLackingSharedMemory[] = "its stages do not fit in shared memory";

void drop_oversized(std::vector<Plan>& plans, const Device& device) {
  std::erase_if(plans, [&](const Plan& plan) {
    return plan.shared_bytes() > shared_room(device, plan.residency);
  });
}

}  // namespace

TileGrid TiledKernel::grid(const MatrixView& view) const {
  const Role rows = row_operand(view);
  return {view.free_axis(rows).size, view.free_axis(other_operand(rows)).size,
          extent(view.batch),        tile_m,
          tile_columns(view),        cluster};
}

std::vector<Plan> TiledKernel::candidates(const MatrixView& view, const Device& device,
                                          const Limits& limits, std::string* why_not) const {
  return view.is_grouped() ? grouped_plans(view, device, limits, why_not)
                           : search(view, device, limits, why_not);
}

std::vector<KSplit> TiledKernel::splits(const MatrixView& view, const Device& device,
                                        const Limits& limits) const {
  const TileGrid tiles = grid(view);
  const int64_t steps = view.steps();
  const bool imposed = limits.slice_steps > 0;
  const Reduction whole = one_slice(view).reduction;
  std::vector<KSplit> splits;
  const auto add = [&](int64_t length, Reduction reduction) {
    splits.push_back({static_cast<uint32_t>(steps), static_cast<uint32_t>(length), reduction});
  };
  if (!limits.streamed) {
    for (int64_t length : imposed ? std::set{whole_slice(*this, steps, limits.slice_steps)}
                                  : slice_lengths(*this, tiles, steps, device)) {
      if (length >= steps) {
        add(length, whole);
        continue;
      }
      for (Reduction reduction : reductions(view, ceil_div(steps, length), imposed)) {
        if (whole == Reduction::kNone || reduction == whole) add(length, reduction);
      }
    }
  }
  if (!imposed && streams_last_slices()) {
    const int64_t length = streamed_length(tiles, steps, device);
    if (std::ranges::count(splits, length, &KSplit::slice_steps) == 0)
      add(length, Reduction::kWorkspace);
  }
  if (const int64_t run = stream_run(tiles, steps, device); run > 0 && imposed == limits.streamed)
    add(run, Reduction::kStream);
  return splits;
}

std::vector<Plan> TiledKernel::search(const MatrixView& view, const Device& device,
                                      const Limits& limits, std::string* why_not) const {
  const int64_t room =
      std::min(limits.workspace_bytes, workspace_budget(*this, view, device, full_waves()));
  int64_t least_refused = 0;
  std::vector<Plan> plans;
  for (const KSplit& split : splits(view, device, limits)) {
    Plan outline{.kernel = this, .workspace = workspace(view, split)};
    outline.order.split = split;
    if (const int64_t needed = outline.workspace.bytes(); needed > room) {
      least_refused = least_refused ? std::min(least_refused, needed) : needed;
    } else {
      add_plans(plans, outline, view, device);
    }
  }
  const bool had_plans = !plans.empty();
  drop_oversized(plans, device);
  // Integers give the same bits in one slice.
  if (plans.empty() && multiplies_integers(view.tensors) && limits.slice_steps > 0)
    return search(view, device, {.workspace_bytes = limits.workspace_bytes}, why_not);
  if (plans.empty() && why_not) {
    *why_not = least_refused     ? lacking_workspace(least_refused, room)
               : had_plans       ? kLackingSharedMemory
               : limits.streamed ? "cannot stream K, as aligned addresses would"
                                 : text("cannot sum K in ",
                                        ceil_div(view.steps(), limits.slice_steps), " slices");
  }
  return plans;
}

// Priced between the whole counts of strips on either side of the mean.
std::vector<Plan> TiledKernel::typical_plans(const MatrixView& view, const Device& device,
                                             int64_t slices, std::string* why_not) const {
  const TypicalGroups groups(*this, view);
  const double fewer = std::floor(groups.strips()), share_with_more = groups.strips() - fewer;
  const MatrixView batch = groups.batch(fewer);
  std::vector<Plan> plans = search(batch, device, {ceil_div(batch.steps(), slices)}, why_not);
  std::vector<Plan> longer;
  if (share_with_more > 0) longer = unsplit_plans(groups.batch(fewer + 1), device, nullptr);
  for (Plan& plan : plans) {
    const auto twin = std::ranges::find(longer, plan.residency, &Plan::residency);
    if (twin != longer.end())
      plan.microseconds = std::lerp(plan.microseconds, twin->microseconds, share_with_more);
    if (!draws_items() && plan.order.items > plan.order.clusters)
      plan.microseconds *= kFit.fixed_order;
    if (slices > 1) plan.microseconds *= kFit.sliced;
  }
  return plans;
}

TileOrder TiledKernel::grouped_order(const MatrixView& view, const KSplit& split,
                                     int64_t blocks) const {
  const TileGrid tiles = grid(view);
  if (view.grouping.ragged == Ragged::kDepth) return make_tile_order(tiles, split, blocks);
  const int64_t strip_items = takes_codes() ? tiles.cluster_rows() : tiles.cluster_columns();
  TileOrder order{};
  order.n = tiles.n;
  order.tile_m = tiles.tile_m;
  order.tile_n = tiles.tile_n;
  order.multicast = tiles.multicast;
  order.cluster_blocks = tiles.multicast.size();
  order.split = split;
  order.item_steps = split.steps;
  order.matrix_items = FastDivmod(strip_items);
  order.items = view.grouping.most_strips(strip_rows()) * strip_items;
  order.clusters = std::min<int64_t>(order.items, blocks / order.cluster_blocks);
  return order;
}

// A few deep groups have too few tiles to fill the GPU. Only the count of slices matters.
std::vector<KSplit> TiledKernel::grouped_splits(const MatrixView& view, const Device& device,
                                                const Limits& limits) const {
  constexpr int64_t kLeastSteps = 8;  // of a typical slice
  const KSplit whole = one_slice(view);
  if (!slices_groups()) return {whole};
  const auto sliced = [&](uint32_t length) {
    return length < whole.steps ? KSplit{whole.steps, length, Reduction::kWorkspace} : whole;
  };
  if (limits.slice_steps > 0) return {sliced(limits.slice_steps)};
  const TileGrid tiles = grid(view);
  const int64_t filling = device.sm_count / (tiles.cluster_tiles() * cluster.size());
  const int64_t most = whole.steps / view.grouping.all_groups / kLeastSteps;
  std::vector<KSplit> splits{whole};
  for (int64_t slices : std::set{std::min(filling, most), std::min(2 * filling + 1, most)}) {
    if (slices > 1) splits.push_back(sliced(ceil_div<int64_t>(whole.steps, slices)));
  }
  return splits;
}

std::vector<Plan> TiledKernel::grouped_plans(const MatrixView& view, const Device& device,
                                             const Limits& limits, std::string* why_not) const {
  std::vector<Plan> plans;
  for (const KSplit& split : grouped_splits(view, device, limits)) {
    const WorkspaceLayout layout = workspace(view, split);
    const int64_t room =
        std::min(limits.workspace_bytes, workspace_budget(*this, view, device, full_waves()) +
                                             layout.sizes[layout.kGroups]);
    if (layout.bytes() > room) {
      if (why_not) *why_not = lacking_workspace(layout.bytes(), room);
      break;
    }
    for (Plan plan : typical_plans(view, device, split.slices(), why_not)) {
      plan.workspace = layout;
      plan.order.split = split;
      fit_groups(plan, view, device);
      plans.push_back(plan);
    }
  }
  drop_oversized(plans, device);
  if (why_not && !plans.empty()) why_not->clear();
  if (plans.empty() && why_not && why_not->empty()) *why_not = kLackingSharedMemory;
  return plans;
}

}  // namespace jaxgemm
