// The time of a threadblock kernel, from each generation's published rates. It need only rank the
// tiles and splits of one kind of kernel.
#include <algorithm>

#include "plan/cost_model.h"
#include "portable/flat_k.h"

namespace jaxgemm {
namespace {

// In clocks, and bytes a clock.
constexpr double kStart = 3500, kLoadLatency = 1100, kBarrier = 220;
constexpr double kBytesIntoSm = 56, kSharedBytes = 128;
constexpr double kPackedCode = 0.036, kAnyCode = 0.2;  // to widen one
constexpr double kLoaderInstructions = 170;            // of a stage, which only tensor cores hide
constexpr double kResultElement = 0.08, kThreadResultElement = 30;
constexpr double kSecondKernel = 4500;
constexpr double kOverlap = 3;
constexpr double kHiddenShare = 0.9;  // of a stage, which the next one's loads can use

// Multiply-adds of an SM in a clock.
double peak_rate(const ThreadblockConfig& config, const Device& device) {
  const int capability = device.compute_capability;
  if (config.operation == WarpOperation::kDp4a) return 256;
  if (config.operation == WarpOperation::kSimt) return capability <= kAmpere ? 64 : 128;
  const double of_int8 = capability == kAmpere                       ? 2048
                         : capability >= kHopper && capability < 110 ? 2700
                                                                     : 1024;
  return of_int8 / bytes_of(config.type);
}

// A narrow load costs about as much as a whole one.
double loaded_bytes(const KernelSpec& kernel, const MatrixView& view, Role role, int rows) {
  const double bytes = rows * kernel.depth() * bits_of(view.tensors[role].dtype) / 8.0;
  return kernel.load_bytes[role] == 0 ? bytes : bytes * kVectorBytes / kernel.load_bytes[role];
}

// That a stage keeps an SM busy for.
double stage_clocks(const KernelSpec& kernel, const MatrixView& view, const Device& device) {
  const ThreadblockConfig& config = kernel.threadblock;
  const Role rows = kernel.row_operand(view);
  const double products = 1.0 * config.tile.m * config.tile.n * config.depth;
  const double loads = loaded_bytes(kernel, view, rows, config.tile.m) +
                       loaded_bytes(kernel, view, other_operand(rows), config.tile.n);
  const int wide_rows = config.widens_in_registers() ? 0 : config.warp.m;
  const double fragments = 1.0 * config.warps() * (wide_rows + config.warp.n) * config.depth /
                           config.warp_slices() * bytes_of(config.type);
  const double code = config.codes == Codes::kNone  ? 0
                      : config.codes == Codes::kAny ? kAnyCode
                                                    : kPackedCode;
  return overlapped(
      {products / peak_rate(config, device) + !config.uses_tensor_cores() * kLoaderInstructions,
       loads / kBytesIntoSm, (fragments + config.scales_offset()) / kSharedBytes,
       code * config.tile.m * config.depth},
      kOverlap);
}

}  // namespace

double threadblock_microseconds(const Plan& plan, const MatrixView& view, const Device& device) {
  const KernelSpec& kernel = *plan.kernel;
  const ThreadblockConfig& config = kernel.threadblock;
  const KSplit& split = plan.order.split;
  const double share = 1.0 * plan.order.item_steps / split.steps;
  const double stages = std::ceil(share * FlatK::length(view, config.depth) / config.depth);
  const int turns = split.reduction == Reduction::kSerial ? split.slices() : 1;

  const double blocks = ceil_div<int64_t>(plan.order.items, device.sm_count);
  const int resident = std::min(config.blocks_per_sm, device.blocks_that_fit(plan.memory.bytes));
  const double stage = stage_clocks(kernel, view, device);
  const double sums = 1.0 * turns * config.tile.m * config.tile.n;
  // Blocks that share an SM fill each other's waits, as do warps that share a scheduler.
  const double barrier = config.warps() > kGroupWarps ? kBarrier / 4 : kBarrier;
  const double waits = stages * (barrier + std::max(0.0, kLoadLatency / (plan.memory.stages - 1) -
                                                             kHiddenShare * stage)) +
                       turns * kLoadLatency + sums / config.threads() * kThreadResultElement;
  const double work = stages * stage + sums * kResultElement;
  const double in_turn = std::ceil(blocks / resident) * (work + waits);
  const double on_sm = view.members() * (std::min<double>(blocks, resident) > 1
                                             ? overlapped({blocks * work, in_turn}, 2 * kOverlap)
                                             : in_turn);

  const double in_memory = memory_clocks(view.bytes(kA) + view.bytes(kB) + view.bytes(kD), device);
  const double sum = split.uses_workspace()
                         ? kSecondKernel + memory_clocks(2 * plan.workspace.partial_bytes, device)
                         : 0;
  return (kStart + overlapped({on_sm, in_memory}, kOverlap) + sum) / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
