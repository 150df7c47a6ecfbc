#include "plan/candidates.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>

#include "core/text.h"
#include "passes/split_f32.h"
#include "plan/cost_model.h"
#include "schedule/stream_order.h"
#include "sm90/direct/grid.h"

namespace jaxgemm {
namespace {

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

std::vector<Reduction> reductions(const KernelSpec& kernel, const MatrixView& view, uint32_t slices,
                                  bool imposed) {
  if (slices == 1) return {Reduction::kNone};
  std::vector<Reduction> able;
  if (kernel.is_threadblock()) {
    able.push_back(Reduction::kWorkspace);
  } else if (kernel.tile.shares_k_between_blocks()) {
    // A cluster's sum would part the gate from up.
    if (slices <= kMaxClusterSlices && kernel.cluster.size() == 1 && !view.gated) {
      able.push_back(Reduction::kCluster);
    }
    able.push_back(Reduction::kWorkspace);
  }
  // It gains no speed, and serves only to keep an order of summation.
  if (imposed && (kernel.is_threadblock() ||
                  (kernel.family == Family::kWgmma && kernel.tile.sums_slices_serially())))
    able.push_back(Reduction::kSerial);
  return able;
}

// The run that gives every SM the same share, if that cuts the tiles unevenly; else 0.
int64_t stream_run(const KernelSpec& kernel, const TileGrid& grid, int64_t steps,
                   const Device& device) {
  const int64_t all_steps = StreamOrder::all_steps(grid.m, steps);
  if (kernel.family != Family::kMixed || !kernel.mixed.is_skinny() || grid.batch > 1 ||
      grid.cluster_columns() > 1 || all_steps > kMaxDimension / 2)
    return 0;
  const int64_t run =
      round_up<int64_t>(ceil_div<int64_t>(all_steps, device.sm_count), kMixedSliceSteps);
  const int64_t tile_steps = StreamOrder::all_steps(1, steps);
  return run % tile_steps != 0 && tile_steps % run != 0 ? run : 0;
}

std::vector<KSplit> splits(const KernelSpec& kernel, const MatrixView& view, const TileGrid& grid,
                           const Device& device, FixedSlices fixed) {
  const int64_t steps = view.steps();
  const bool imposed = fixed.steps > 0;
  const auto split = [&](int64_t length, Reduction reduction) {
    return KSplit{static_cast<uint32_t>(steps), static_cast<uint32_t>(length), reduction};
  };
  std::vector<KSplit> splits;
  if (!fixed.streamed) {
    for (int64_t length : imposed ? std::set{whole_slice(kernel, steps, fixed.steps)}
                                  : slice_lengths(kernel, grid, steps, device)) {
      for (Reduction reduction : reductions(kernel, view, ceil_div(steps, length), imposed))
        splits.push_back(split(length, reduction));
    }
  }
  if (const int64_t run = stream_run(kernel, grid, steps, device);
      run > 0 && imposed == fixed.streamed)
    splits.push_back(split(run, Reduction::kStream));
  return splits;
}

std::vector<Plan> direct_plans(const KernelSpec& kernel, const MatrixView& view,
                               const Device& device, int64_t slice_steps) {
  const int64_t steps = view.steps();
  std::vector<Plan> plans;
  for (int64_t length : slice_steps ? std::set{slice_steps}
                                    : std::set{steps, ceil_div<int64_t>(steps, 4),
                                               ceil_div<int64_t>(steps, kDirectMostWarps)}) {
    Plan& plan = plans.emplace_back(Plan{.kernel = &kernel});
    plan.order.split = {static_cast<uint32_t>(steps), static_cast<uint32_t>(length),
                        length < steps ? Reduction::kBlock : Reduction::kNone};
    plan.microseconds = direct_microseconds(plan.order.split, view, device);
  }
  return plans;
}

// Whether the operand is done with once read: by one block, or by a single wave all at once.
bool passes_through_once(Role role, bool gives_rows, const TileOrder& order, const TileGrid& grid,
                         const MatrixView& view) {
  // Less than this pushes little out of L2, and may be wanted again by the next product.
  constexpr int64_t kLeastBytes = 8 << 20;
  const int64_t operand_bytes = view.bytes(kA) + view.bytes(kB);
  // A large result would then take over L2, which is slower than sharing it.
  if (view.bytes(kD) > operand_bytes / 4) return false;
  if (order.items <= order.clusters) return operand_bytes >= kLeastBytes;
  const auto is_shared = [&](const Axis& axis) { return axis.stride[role] == 0; };
  return (gives_rows ? grid.cluster_columns() : grid.cluster_rows()) == 1 &&
         std::ranges::none_of(view.batch, is_shared) && view.bytes(role) >= kLeastBytes;
}

int64_t steps_of_a_block(const Plan& plan, const MatrixView& view) {
  return plan.order.steps_of_a_block() * view.members() / plan.kernel->sums_side_by_side(view);
}

// Device memory slows down when much more is asked of it than hides its latency.
uint32_t useful_stages(const Plan& plan, const MatrixView& view, const Device& device) {
  constexpr double kSecondsInFlight = 1.45e-6;
  const TileOrder& order = plan.order;
  const KernelSpec& kernel = *plan.kernel;
  const bool is_mixed = kernel.family == Family::kMixed;
  // Its stages are small, and it waits for the tensor cores.
  if (is_mixed && !kernel.mixed.is_skinny()) return plan.stages.stages.divisor();
  // The pieces of a cut last wave are smaller, and take more stages to keep memory as busy.
  const bool tail_matters = order.pieces.divisor() > 1 && order.items < 4 * order.clusters;
  if (tail_matters) return plan.stages.stages.divisor();
  const double step_bytes = (1.0 * view.bytes(kA) + view.bytes(kB)) / steps_of_a_block(plan, view);
  const double in_flight = device.memory_bytes_per_second * kSecondsInFlight / step_bytes;
  if (is_mixed) {
    const MixedConfig& config = kernel.mixed;
    // The part of a stage is rounded up unless it is small.
    const int in_use = config.teams() * config.round_stages();
    const double stages = in_use + std::max<double>(in_flight / config.stage_steps + 0.75,
                                                    config.teams() > 1 ? in_use : 0);
    return config.usable_stages(std::min<double>(stages, plan.stages.stages.divisor()));
  }
  const int in_use =
      std::min(2u, order.item_steps - 1) + (plan.kernel->remedy == Remedy::kRealigned);
  return std::min<double>(std::max(2.0, std::round(in_flight)) + in_use,
                          plan.stages.stages.divisor());
}

Plan make_candidate(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                    const TileGrid& grid, const KSplit& split, Residency residency) {
  Plan plan{.kernel = &kernel, .residency = residency};
  plan.order =
      make_tile_order(grid, split, device.sm_count * (residency == Residency::kPaired ? 2 : 1));
  if (split.reduction == Reduction::kStream) {
    plan.order.clusters = StreamOrder(grid.m, split).blocks();
    plan.order.items = plan.order.whole_items = plan.order.clusters;
  }
  const bool is_mixed = kernel.family == Family::kMixed;
  plan.stages = (is_mixed ? make_mixed_stage_layout : make_stage_layout)(
      kernel, view, shared_room(device, residency), steps_of_a_block(plan, view),
      split.reduction == Reduction::kCluster ? split.slices() : 1);
  plan.workspace = make_workspace_layout(kernel, view, split);
  for (Role role : {kA, kB})
    plan.evicts_first[role] =
        passes_through_once(role, role == kernel.row_operand(view), plan.order, grid, view);
  plan.microseconds = (is_mixed ? mixed_microseconds : wgmma_microseconds)(plan, view, device);
  // After the estimate, which takes a shallow ring for a handicap.
  plan.stages.stages = FastDivmod(useful_stages(plan, view, device));
  return plan;
}

// With the ring that lets `resident` blocks share an SM.
Plan make_threadblock_candidate(const KernelSpec& kernel, const MatrixView& view,
                                const Device& device, const TileGrid& grid, const KSplit& split,
                                int resident) {
  Plan plan{.kernel = &kernel, .order = make_tile_order(grid, split, kMaxDimension)};
  plan.memory = make_threadblock_memory(kernel, view, device.shared_room(resident),
                                        split.reduction == Reduction::kSerial);
  plan.workspace = make_workspace_layout(kernel, view, split);
  if (plan.shared_bytes() <= device.shared_memory_bytes)
    plan.microseconds = threadblock_microseconds(plan, view, device);
  return plan;
}

}  // namespace

TileGrid tile_grid(const KernelSpec& kernel, const MatrixView& view) {
  const Role rows = kernel.row_operand(view);
  return {view.free_axis(rows).size, view.free_axis(other_operand(rows)).size,
          extent(view.batch),        kernel.tile.m,
          kernel.tile_columns(view), kernel.cluster};
}

Plan exact_plan(std::span<const KernelSpec> kernels, const MatrixView& view, const Device& device) {
  // Summed in slices, it is more accurate than one long chain of FMA.
  constexpr uint32_t kSliceSteps = 16;
  const auto found = std::ranges::find_if(kernels, [&](const KernelSpec& kernel) {
    return kernel.is_threadblock() && !kernel.threadblock.uses_tensor_cores() &&
           kernel.tile.m == kExactTile && kernel.tile_n == kExactTile &&
           can_implement(kernel, view, device);
  });
  if (found == kernels.end())
    throw std::logic_error("no exact kernel can finish the split product");
  const KernelSpec& kernel = *found;
  const uint32_t steps = view.steps();
  return make_threadblock_candidate(kernel, view, device, tile_grid(kernel, view),
                                    {steps, std::min(steps, kSliceSteps), Reduction::kSerial},
                                    kernel.threadblock.blocks_per_sm);
}

std::vector<Plan> candidate_plans(const KernelSpec& kernel, const MatrixView& view,
                                  const Device& device, FixedSlices fixed, int64_t workspace_bytes,
                                  std::string* why_not) {
  if (kernel.family == Family::kReference) {
    return {{.kernel = &kernel, .microseconds = reference_microseconds(view, device)}};
  }
  if (kernel.family == Family::kDirect) return direct_plans(kernel, view, device, fixed.steps);
  const TileGrid grid = tile_grid(kernel, view);
  const int64_t room = std::min(workspace_bytes, workspace_budget(kernel, view, device));
  int64_t least_refused = 0;
  std::vector<Plan> plans;
  for (const KSplit& split : splits(kernel, view, grid, device, fixed)) {
    const int64_t needed = make_workspace_layout(kernel, view, split).bytes();
    if (needed > room) {
      least_refused = least_refused ? std::min(least_refused, needed) : needed;
      continue;
    }
    if (kernel.is_threadblock()) {
      for (int resident = kernel.threadblock.blocks_per_sm; resident > 0; --resident)
        plans.push_back(make_threadblock_candidate(kernel, view, device, grid, split, resident));
      continue;
    }
    plans.push_back(make_candidate(kernel, view, device, grid, split, Residency::kWhole));
    if (kernel.tile.most_blocks_per_sm() == 1) continue;
    const bool has_more_items = plans.back().order.items > plans.back().order.clusters;
    plans.push_back(make_candidate(kernel, view, device, grid, split, Residency::kHalf));
    if (!has_more_items) continue;
    plans.push_back(make_candidate(kernel, view, device, grid, split, Residency::kPaired));
  }
  const bool had_plans = !plans.empty();
  std::erase_if(plans, [&](const Plan& plan) {
    return plan.shared_bytes() > shared_room(device, plan.residency);
  });
  // Integers give the same bits in one slice.
  if (plans.empty() && multiplies_integers(view.tensors) && fixed.steps > 0)
    return candidate_plans(kernel, view, device, {}, workspace_bytes, why_not);
  if (plans.empty() && why_not) {
    *why_not = least_refused ? lacking_workspace(least_refused, room)
               : had_plans   ? kLackingSharedMemory
               : fixed.streamed
                   ? "cannot stream K, as aligned addresses would"
                   : text("cannot sum K in ", ceil_div(view.steps(), fixed.steps), " slices");
  }
  return plans;
}

}  // namespace jaxgemm
