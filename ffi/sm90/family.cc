#include "sm90/family.h"

#include "plan/planner.h"
#include "schedule/stream_order.h"
#include "sm90/cost.h"

namespace jaxgemm {
namespace {

// Consumers free a stage only once the next is full.
constexpr int kMinStages = 2;

// Whether the operand is done with once read: by one block, or by a single wave all at once.
bool passes_through_once(Role role, bool gives_rows, const TileOrder& order, const TileGrid& grid,
                         const MatrixView& view) {
  // Less than this pushes little out of L2, and may be wanted again by the next product.
  constexpr int64_t kLeastBytes = 8 << 20;
  const int64_t operand_bytes = view.bytes(kA) + view.bytes(kB);
  // A large result would then take over L2, which is slower than sharing it.
  if (view.bytes(kD) > operand_bytes / 4) return false;
  if (order.items <= order.clusters || order.lone_items > 0) return operand_bytes >= kLeastBytes;
  const auto is_shared = [&](const Axis& axis) { return axis.stride[role] == 0; };
  return (gives_rows ? grid.cluster_columns() : grid.cluster_rows()) == 1 &&
         std::ranges::none_of(view.batch, is_shared) && view.bytes(role) >= kLeastBytes;
}

// Device memory takes whole rows fastest. Each row of tiles then reads all of b, from L2.
bool is_bound_by_stores(const MatrixView& view, const Device& device) {
  return view.bytes(kD) > std::max(device.l2_bytes, 4 * (view.bytes(kA) + view.bytes(kB))) &&
         view.bytes(kB) < device.l2_bytes / 8;
}

int64_t steps_of_a_block(const Plan& plan, const MatrixView& view) {
  return plan.order.steps_of_a_block() * view.members() / plan.kernel->sums_side_by_side(view);
}

int blocks_of(Residency residency, const Device& device) {
  return device.sm_count * (residency == Residency::kPaired ? 2 : 1);
}

// The nearest problem in which a, b and the result are all aligned.
MatrixView aligned_twin(MatrixView view, const KernelSpec& kernel) {
  for (Role role : {kA, kB}) {
    if (!kernel.finds_aligned(view, role)) view = with_padded_operand(view, kernel, role, 0);
  }
  view.tensors[kD].move_to(0);
  view.n.size = round_up<int64_t>(view.n.size, kVectorBytes / bytes_of(view.tensors[kD].dtype));
  view.m.stride[kD] *= kVectorBytes;
  for (Axis& axis : view.batch) axis.stride[kD] *= kVectorBytes;
  return view;
}

}  // namespace

std::string schedule_tag(const TileConfig& tile) {
  constexpr const char* kSchedules[] = {"_cooperative", "_pingpong", "_solo"};
  if (tile.swaps_operands) return "_swapped";
  return tile.reads_fragments ? "_across" : kSchedules[static_cast<int>(tile.schedule)];
}

std::string remedy_tag(Remedy remedy) {
  constexpr const char* kTags[] = {"", "_padded", "_realigned"};
  return kTags[static_cast<int>(remedy)];
}

WgmmaKernel::WgmmaKernel(KernelSpec spec, const TileConfig& tile, std::string_view type,
                         std::string_view tags)
    : TiledKernel(std::move(spec)), tile(tile) {
  if (cluster.size() > kMostSharers) throw std::logic_error("a cluster is larger than a pair");
  const int element = bytes_of(dtype);
  instruction = "wgmma";
  tile_m = tile.m;
  takes_ragged_rows |= tile.ragged == Ragged::kRows;
  takes_ragged_depth = tile.ragged == Ragged::kDepth;
  has_gate_beside_up = !takes_codes();
  alignment_bytes = remedy == Remedy::kNone ? kVectorBytes : element;
  generality += 1;
  name = text("sm90_wgmma_", type, "_", tile_m, "x", tile_n, "x", depth, "_", cluster.m, "x",
              cluster.n, tags, is_grouped() ? "_grouped" : "", "_align", alignment_bytes / element);
}

bool WgmmaKernel::accepts(const Checks& check) const {
  const bool takes_gate = !tile.swaps_operands && !tile.reads_fragments;
  return accepts_types(check) &&
         check.require(takes_gate || !check.view.gated, "takes no gated product") && check.form() &&
         check.operand_strides(kA) && check.operand_strides(kB) && check.result_strides() &&
         check.operand_alignment();
}

Tier WgmmaKernel::tier(const MatrixView& view, std::span<const Kernel* const>) const {
  // Short runs of K leave most of its stage empty, and integers have the same bits in any kernel.
  return !view.outer_k.empty() && multiplies_integers(view.tensors) ? Tier::kAmpereMma
                                                                    : Tier::kHopper;
}

std::vector<Reduction> WgmmaKernel::reductions(const MatrixView& view, uint32_t slices,
                                               bool imposed) const {
  std::vector<Reduction> able;
  if (tile.shares_k_between_blocks()) {
    // A cluster's sum would part the gate from up.
    if (slices <= kMaxClusterSlices && cluster.size() == 1 && !view.gated)
      able.push_back(Reduction::kCluster);
    able.push_back(Reduction::kWorkspace);
  }
  if (slices_groups()) able.push_back(Reduction::kWorkspace);
  if (imposed && !takes_codes() && tile.sums_slices_serially()) able.push_back(Reduction::kSerial);
  return able;
}

void set_ring(StageLayout& layout, int stages, int fixed_bytes, const SharedTile& tile) {
  const int warps = ceil_div<int64_t>(tile.rows, kWarpRows);
  layout.units_per_owner = ceil_div<int64_t>(tile.columns, tile.column_unit * tile.slices);
  const uint32_t inbox_bytes = tile.slices > 1 ? warps * tile.slices * layout.units_per_owner *
                                                     tile.column_unit * kColumnSumBytes
                                               : 0;
  layout.stages = FastDivmod(stages);
  layout.ring_bytes = std::max(stages * layout.stage_bytes, inbox_bytes);
  layout.shared_bytes = layout.ring_bytes + fixed_bytes;
}

StageLayout WgmmaKernel::ring(const MatrixView& view, const TileOrder& order, int room,
                              int64_t steps) const {
  const auto realigned = [&](Role role) { return realigns(view, role); };
  const auto box_rows = [&](Role role, int panels) -> uint32_t {
    if (panels > 1 || tile.convolves || loaded_major(view, role) != Major::kK || realigned(role))
      return kPanel;
    return std::min<int64_t>(kPanel, round_up<int64_t>(view.free_axis(role).size, kSwizzleRows));
  };
  const int a_panels = tile.a_panels(), height = order.tile_m;
  const int b_panels =
      tile.swaps_operands
          ? tile.b_panels()
          : ceil_div<int64_t>(std::min<int64_t>(tile_n, sum_columns(view, view.n.size)), kPanel);
  const bool spills = tile.loader == Loader::kRealigning && (realigned(kA) || realigned(kB));

  StageLayout layout;
  layout.a_rows = box_rows(kA, a_panels);
  layout.b_offset = a_panels * layout.a_rows * kSwizzleBytes;
  if (tile.fits_height()) {
    // A box for each of two blocks that share a. Ragged rows take only as many panels as they fill.
    layout.a_rows = tile.is_grouped() ? kPanel : height / 2;
    layout.b_offset = height * kSwizzleBytes;
  }
  // What is read past a short box must be shared memory, and a swapped tile has no slots after it.
  layout.b_rows = box_rows(kB, b_panels);
  const int b_room = tile.swaps_operands ? kPanel : layout.b_rows;
  layout.extra_offset = layout.b_offset + b_panels * b_room * kSwizzleBytes;
  layout.stage_bytes = layout.extra_offset + (spills ? (a_panels + b_panels) * kSpillBytes : 0);

  // The padding keeps the tables of four steps off each other's banks.
  if (view.has_block_scales() && scales_each_column(view) && !tile.swaps_operands)
    layout.table_bytes = tile_n * sizeof(float) + kSwizzleBytes / 4;
  const int tables_bytes = 2 * layout.table_bytes;  // of a stage

  const int64_t useful = std::clamp<int64_t>(steps, kMinStages, kMaxStages);
  const int fixed_bytes = tile.staging_bytes(height) + kBarrierBytes;
  const int stages =
      std::min<int64_t>(useful, (room - fixed_bytes) / (layout.stage_bytes + tables_bytes));
  SharedTile shared{std::min<int64_t>(height, view.m.size), std::min<int64_t>(tile_n, view.n.size),
                    kColumnUnit, order.cluster_slices()};
  if (tile.swaps_operands) shared = {shared.columns, shared.rows, tile.row_unit(), shared.slices};
  set_ring(layout, stages, fixed_bytes + stages * tables_bytes, shared);
  return layout;
}

double WgmmaKernel::wanted_stages(const Plan& plan, double steps_in_flight) const {
  const int in_use = std::min(2u, plan.order.item_steps - 1) + (remedy == Remedy::kRealigned);
  return std::max(2.0, std::round(steps_in_flight)) + in_use;
}

// The least that fill the fewest waves, and one wave more.
std::set<int> WgmmaKernel::heights(const MatrixView& view, const KSplit& split,
                                   const Device& device) const {
  if (!tile.fits_height() || tile.is_grouped()) return {tile_m};
  const TileGrid tiles = grid(view);
  const bool in_cluster = split.reduction == Reduction::kCluster;
  const int64_t clusters =
      sms_open_to_clusters(device, in_cluster ? split.slices() : 1) / cluster.size();
  const int64_t row_items = tiles.batch * tiles.cluster_columns() * split.slices();
  const int64_t waves = ceil_div(tiles.cluster_rows() * row_items, std::max<int64_t>(1, clusters));
  const auto height = [&](int64_t rows) -> int {
    return round_up<int64_t>(ceil_div(tiles.m, std::max(rows, tiles.cluster_rows()) * cluster.m),
                             tile.row_unit());
  };
  std::set<int> heights{height(0), height(waves * clusters / row_items)};
  if (!split.spans_blocks()) heights.insert(height((waves + 1) * clusters / row_items));
  return heights;
}

Plan WgmmaKernel::complete(Plan plan, int height, Residency residency, const MatrixView& view,
                           const Device& device) const {
  TileGrid tiles = grid(view);
  tiles.tile_m = height;
  tiles.keeps_width = tile.swaps_operands;
  tiles.may_stream = streams_last_slices();
  tiles.follows_rows =
      row_operand(view) == kA && !tile.convolves && is_bound_by_stores(view, device);
  const KSplit split = plan.order.split;
  plan.residency = residency;
  TileOrder& order = plan.order = make_tile_order(tiles, split, blocks_of(residency, device));
  if (split.reduction == Reduction::kStream)
    order.items = order.whole_items = order.clusters = StreamOrder(tiles.m, split).blocks();
  const int64_t steps = steps_of_a_block(plan, view);
  plan.stages = ring(view, order, shared_room(device, residency), steps);
  for (Role role : {kA, kB})
    plan.evicts_first[role] =
        passes_through_once(role, role == row_operand(view), order, tiles, view);
  plan.microseconds = microseconds(plan, view, device);

  // The pieces of a cut last wave are smaller, and take more stages to keep memory as busy.
  if (order.pieces.divisor() > 1 && order.items < 4 * order.clusters) return plan;
  // Device memory slows down when much more is asked of it than hides its latency. This comes after
  // the estimate, which takes a shallow ring for a handicap.
  constexpr double kSecondsInFlight = 1.45e-6;
  const double step_bytes = (1.0 * view.bytes(kA) + view.bytes(kB)) / steps;
  const double in_flight = device.memory_bytes_per_second * kSecondsInFlight / step_bytes;
  plan.stages.stages =
      FastDivmod(std::min<double>(wanted_stages(plan, in_flight), plan.stages.stages.divisor()));
  return plan;
}

void WgmmaKernel::add_plans(std::vector<Plan>& plans, Plan outline, const MatrixView& view,
                            const Device& device) const {
  for (int height : heights(view, outline.order.split, device)) {
    const auto add = [&](Residency residency) {
      plans.push_back(complete(outline, height, residency, view, device));
    };
    add(Residency::kWhole);
    if (tile.most_blocks_per_sm() == 1) continue;
    const bool has_more_items = plans.back().order.items > plans.back().order.clusters;
    add(Residency::kHalf);
    if (has_more_items) add(Residency::kPaired);
  }
}

void WgmmaKernel::fit_groups(Plan& plan, const MatrixView& view, const Device& device) const {
  const uint32_t useful_stages = plan.stages.stages.divisor();
  plan.order = grouped_order(view, plan.order.split, blocks_of(plan.residency, device));
  plan.stages =
      ring(view, plan.order, shared_room(device, plan.residency), plan.order.steps_of_a_block());
  // A ring that suits the typical group would starve a deep one, or run dry between short tiles.
  if (tile.ragged == Ragged::kRows)
    plan.stages.stages = FastDivmod(std::min(useful_stages, plan.stages.stages.divisor()));
}

std::string WgmmaKernel::label(const Plan& plan) const {
  return tile.fits_height() ? text(plan.label(), "-", plan.order.tile_m, "rows") : plan.label();
}

std::string WgmmaKernel::describe(const Explanation& explanation) const {
  const MatrixView& view = explanation.view;
  const Plan& plan = explanation.plan;
  std::string transposing, message;
  for (Role role : {kA, kB}) {
    const bool is_copied = plan.workspace.has_copy(role);
    if (tile.wants_k_major() && view.major(role) != Major::kK &&
        (is_copied || tile.transposes_panels()))
      transposing += text("; ", view.name(role), " is not K-major, so it is transposed ",
                          is_copied ? "into the workspace" : "in shared memory");
    message +=
        explanation.misalignment(role, inner_axis(view, role),
                                 is_copied ? "a padded copy is made" : "the kernel realigns it");
  }
  message += explanation.misalignment(kD, view.n, "it is stored in narrower pieces");
  if (message.empty()) return transposing;
  Request request = explanation.request;
  request.glob.clear();
  const MatrixView twin = aligned_twin(view, *this);
  const double aligned =
      Planner(twin, explanation.device, explanation.kernels, request).best().microseconds;
  return text(transposing, message, "; misalignment costs about ",
              std::max(0.0, plan.microseconds - aligned), " us");
}

}  // namespace jaxgemm
