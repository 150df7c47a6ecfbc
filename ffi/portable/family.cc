#include "portable/family.h"

#include <set>

#include "core/entry_points.h"
#include "passes/split_f32.h"
#include "plan/checks.h"
#include "plan/cost_model.h"
#include "plan/planner.h"
#include "schedule/flat_k.h"

namespace jaxgemm {
namespace {

// With loads of a and b that are so many bytes wide, or 0 for the widest that each call allows.
KernelSpec make_spec(bool grouped, int instance, int a_bytes, int b_bytes) {
  constexpr std::string_view kOperations[] = {"mma", "wmma", "simt", "dp4a"};
  constexpr std::string_view kCodes[] = {"", "_narrow", "_packed", "_bytes"};
  const ThreadblockConfig& config = kThreadblockInstances[instance];
  const std::string_view operation = kOperations[static_cast<int>(config.operation)];
  const int element = bytes_of(config.type),
            alignment = std::max(element, std::min(a_bytes, b_bytes));
  const Precision precision = config.precision();
  return {
      .name = text("sm", config.architecture, "_", operation, "_",
                   precision == Precision::kTf32 ? "tf32" : short_name(config.type),
                   kCodes[static_cast<int>(config.codes)], "_", config.tile.m, "x", config.tile.n,
                   "x", config.depth,
                   config.operation == WarpOperation::kWmma
                       ? text("_", config.wmma.m, "x", config.wmma.n, "x", kInstructionK)
                       : "",
                   precision == Precision::kF16 ? "_f16acc" : "",
                   a_bytes != b_bytes ? text("_a", a_bytes / element, "b", b_bytes / element) : "",
                   grouped ? "_grouped" : "", "_align", alignment / element),
      .instruction = operation,
      .instance = instance,
      .entry = entry_point({"portable", instance}),
      .min_compute_capability = config.architecture,
      .max_compute_capability = kEveryLaterGpu,
      .dtype = config.type,
      .precision = precision,
      .codes = config.codes,
      // Warps that share a stage's K divide it in a way of the instance's own.
      .numerics = {.order = config.widens_in_registers() ? 1 + instance : 0},
      .takes_ragged_rows = grouped,
      .takes_ragged_depth = grouped && config.codes == Codes::kNone,
      .tile_m = config.tile.m,
      .tile_n = config.tile.n,
      .depth = config.depth,
      .alignment_bytes = alignment,
      .load_bytes = {a_bytes, b_bytes},
      .generality = -alignment,
  };
}

// The deepest ring that fits `room` bytes, or else one of two stages.
StageLayout make_ring(const ThreadblockConfig& config, const MatrixView& view, int room,
                      bool keeps_running_sums) {
  const int table_bytes =
      config.widens_in_registers() ? MixedView(view, config.mixed()).table_bytes() : 0;
  const int stage_bytes = config.scales_offset() + table_bytes;
  const int sum_bytes = keeps_running_sums ? config.tile.m * config.tile.n * sizeof(float) : 0;
  const int stages = std::clamp((room - sum_bytes) / stage_bytes, 2, config.most_stages());
  StageLayout layout{};
  layout.stages = FastDivmod(stages);
  layout.stage_bytes = stage_bytes;
  layout.ring_bytes =
      std::max(stages * stage_bytes, config.warps() * config.warp_slices() * config.slab_bytes());
  layout.shared_bytes = layout.ring_bytes + sum_bytes;
  return layout;
}

// The time of a threadblock kernel. It need only rank the tiles and splits of one kind of kernel.

struct PortableFit : Fit {
  // Multiply-adds of an SM in a clock. They start from the published rates.
  JAXGEMM_FITTED(tensor_rate);  // of int8
  JAXGEMM_FITTED(fma_rate);

  JAXGEMM_FITTED(start);                  // from the previous kernel's end
  JAXGEMM_FITTED(load_latency);           // from asking for a stage to having it
  JAXGEMM_FITTED(hidden_share);           // of a stage, which the next one's loads can use
  JAXGEMM_FITTED(barrier);                // of a stage
  JAXGEMM_FITTED(bytes_into_sm);          // a clock
  JAXGEMM_FITTED(loader_instructions);    // of a stage, which only tensor cores hide
  JAXGEMM_FITTED(packed_code);            // to widen one
  JAXGEMM_FITTED(any_code);               // likewise
  JAXGEMM_FITTED(result_element);         // that storing one keeps the SM busy for
  JAXGEMM_FITTED(thread_result_element);  // and that its thread waits for
  JAXGEMM_FITTED(second_kernel);          // that adds slices of K, beside its traffic
  JAXGEMM_FITTED(memory_efficiency);      // the share of the data sheet's bandwidth that is reached
  JAXGEMM_FITTED(overlap);                // exponent, of all that runs at once
};

// Each generation has its own, so that a fit on one card leaves the others' plans alone.
const PortableFit& fit_for(const Device& device) {
  static constexpr PortableFit kSm75{{"portable_sm75"}}, kSm80{{"portable_sm80"}},
      kSm86{{"portable_sm86"}}, kSm90{{"portable_sm90"}};
  const int capability = device.compute_capability;
  if (capability <= kAmpere) return capability < kAmpere ? kSm75 : kSm80;
  // Later RTX cards are more like an L4 than like the data centre's.
  return capability >= kHopper && capability < 110 ? kSm90 : kSm86;
}

constexpr double kSharedBytes = 128;  // a clock

double peak_rate(const ThreadblockConfig& config, const PortableFit& fit) {
  if (config.operation == WarpOperation::kDp4a) return 256;  // never compared with another kind
  return config.uses_tensor_cores() ? fit.tensor_rate / bytes_of(config.type) : fit.fma_rate;
}

// A narrow load costs about as much as a whole one.
double loaded_bytes(const KernelSpec& kernel, const MatrixView& view, Role role, int rows) {
  const double bytes = rows * kernel.depth * bits_of(view.tensors[role].dtype) / 8.0;
  return kernel.load_bytes[role] == 0 ? bytes : bytes * kVectorBytes / kernel.load_bytes[role];
}

// That a stage keeps an SM busy for.
double stage_clocks(const ThreadblockKernel& kernel, const MatrixView& view,
                    const PortableFit& fit) {
  const ThreadblockConfig& config = kernel.config;
  const Role rows = kernel.row_operand(view);
  const double products = 1.0 * config.tile.m * config.tile.n * config.depth;
  const double loads = loaded_bytes(kernel, view, rows, config.tile.m) +
                       loaded_bytes(kernel, view, other_operand(rows), config.tile.n);
  const int wide_rows = config.widens_in_registers() ? 0 : config.warp.m;
  const double fragments = 1.0 * config.warps() * (wide_rows + config.warp.n) * config.depth /
                           config.warp_slices() * bytes_of(config.type);
  const double code = config.codes == Codes::kNone  ? 0
                      : config.codes == Codes::kAny ? fit.any_code
                                                    : fit.packed_code;
  return overlapped(
      {products / peak_rate(config, fit) + !config.uses_tensor_cores() * fit.loader_instructions,
       loads / fit.bytes_into_sm, (fragments + config.scales_offset()) / kSharedBytes,
       code * config.tile.m * config.depth},
      fit.overlap);
}

}  // namespace

Kernels portable_family(Kind kind) {
  if (kind == Kind::kConvolution) return {};
  Kernels kernels;
  for (int instance = 0; instance < std::ssize(kThreadblockInstances); ++instance) {
    const ThreadblockConfig& config = kThreadblockInstances[instance];
    if (kind == Kind::kGrouped && config.operation == WarpOperation::kWmma) continue;
    std::set<int, std::greater<>> widths{kVectorBytes, 8, 4, bytes_of(config.type)};
    if (kind == Kind::kGrouped || config.codes != Codes::kNone) widths = {0};
    for (int a_bytes : widths) {
      for (int b_bytes : widths)
        kernels.push_back(std::make_unique<ThreadblockKernel>(
            make_spec(kind == Kind::kGrouped, instance, a_bytes, b_bytes)));
    }
  }
  return kernels;
}

bool ThreadblockKernel::accepts_codes(const Checks& check) const {
  if (!check.codes(config.mixed())) return false;
  if (!config.widens_in_registers()) return true;
  const MixedView mixed(check.view, config.mixed());
  return check.require(check.view.major(mixed.wide) == Major::kK, "needs unit stride along K in ",
                       check.view.name(mixed.wide)) &&
         check.require(mixed.table_bytes() <= config.threads() * kVectorBytes,
                       "takes no zero points beside f32 scales for groups of 32") &&
         check.scale_lines(mixed, kScale) && check.scale_lines(mixed, kZero);
}

bool ThreadblockKernel::accepts(const Checks& check) const {
  const MatrixView& view = check.view;
  const auto loads = [&](Role role) {
    const int given = alignment_class(view, role, inner_axis(view, role));
    return check.require(given >= load_bytes[role], "loads ", load_bytes[role],
                         " bytes at a time, but ", view.name(role), " is aligned to ", given);
  };
  return (takes_codes()
              ? accepts_codes(check)
              : check.types() && check.require(!has_operand_scales(view.tensors),
                                               "takes no scales on two 8-bit operands")) &&
         check.form() &&
         check.require(FlatK::length(view, depth) <= FlatK::kLongest, "takes a K of up to ",
                       FlatK::kLongest) &&
         check.operand_strides(kA) && check.operand_strides(kB) && check.result_strides() &&
         loads(kA) && loads(kB);
}

Tier ThreadblockKernel::tier(const MatrixView&, std::span<const Kernel* const>) const {
  if (!config.uses_tensor_cores()) return Tier::kSimt;
  if (config.operation == WarpOperation::kWmma) return Tier::kWmma;
  return config.architecture == kAmpere ? Tier::kAmpereMma : Tier::kTuringMma;
}

std::vector<Reduction> ThreadblockKernel::reductions(const MatrixView&, uint32_t,
                                                     bool imposed) const {
  if (imposed) return {Reduction::kWorkspace, Reduction::kSerial};
  return {Reduction::kWorkspace};
}

Plan ThreadblockKernel::complete(Plan plan, int resident, const MatrixView& view,
                                 const Device& device) const {
  const KSplit split = plan.order.split;
  plan.order = make_tile_order(grid(view), split, kMaxDimension);
  plan.stages =
      make_ring(config, view, device.shared_room(resident), split.reduction == Reduction::kSerial);
  if (plan.shared_bytes() <= device.shared_memory_bytes)
    plan.microseconds = microseconds(plan, view, device);
  return plan;
}

void ThreadblockKernel::add_plans(std::vector<Plan>& plans, Plan outline, const MatrixView& view,
                                  const Device& device) const {
  for (int resident = config.blocks_per_sm; resident > 0; --resident)
    plans.push_back(complete(outline, resident, view, device));
}

Plan ThreadblockKernel::exact_plan(const MatrixView& view, const Device& device) const {
  if (config.uses_tensor_cores() || tile_m != kExactTile || tile_n != kExactTile ||
      !accepts({*this, view, nullptr}))
    return {};
  // Summed in slices, it is more accurate than one long chain of FMA.
  constexpr uint32_t kSliceSteps = 16;
  const uint32_t steps = view.steps();
  Plan outline{.kernel = this};
  outline.order.split = {steps, std::min(steps, kSliceSteps), Reduction::kSerial};
  return complete(outline, config.blocks_per_sm, view, device);
}

std::string ThreadblockKernel::label(const Plan& plan) const {
  return text(plan.label(), "-", plan.stages.stages.divisor(), "stages");
}

std::string ThreadblockKernel::describe(const Explanation& explanation) const {
  const auto remark = [&](Role role) {
    return explanation.misalignment(role, inner_axis(explanation.view, role),
                                    "it is loaded in narrower pieces");
  };
  return remark(kA) + remark(kB);
}

double ThreadblockKernel::microseconds(const Plan& plan, const MatrixView& view,
                                       const Device& device) const {
  const PortableFit& fit = fit_for(device);
  const KSplit& split = plan.order.split;
  const double share = 1.0 * plan.order.item_steps / split.steps;
  const double stages = std::ceil(share * FlatK::length(view, config.depth) / config.depth);
  const int turns = split.reduction == Reduction::kSerial ? split.slices() : 1;

  const double blocks = ceil_div<int64_t>(plan.order.items, device.sm_count);
  const int resident = std::min(config.blocks_per_sm, device.blocks_that_fit(plan.shared_bytes()));
  const double stage = stage_clocks(*this, view, fit);
  const double sums = 1.0 * turns * config.tile.m * config.tile.n;
  // Blocks that share an SM fill each other's waits, as do warps that share a scheduler.
  const double barrier = config.warps() > kGroupWarps ? fit.barrier / 4 : fit.barrier;
  const double waits =
      stages * (barrier + std::max(0.0, fit.load_latency / (plan.stages.stages.divisor() - 1) -
                                            fit.hidden_share * stage)) +
      turns * fit.load_latency + sums / config.threads() * fit.thread_result_element;
  const double work = stages * stage + sums * fit.result_element;
  const double in_turn = std::ceil(blocks / resident) * (work + waits);
  const double on_sm = view.members() * (std::min<double>(blocks, resident) > 1
                                             ? overlapped({blocks * work, in_turn}, 2 * fit.overlap)
                                             : in_turn);

  const double in_memory = memory_clocks(view.bytes(kA) + view.bytes(kB) + view.bytes(kD), device) /
                           fit.memory_efficiency;
  const double sum =
      split.uses_workspace()
          ? fit.second_kernel + memory_clocks(2 * plan.workspace.partial_bytes(), device)
          : 0;
  return (fit.start + overlapped({on_sm, in_memory}, fit.overlap) + sum) / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
