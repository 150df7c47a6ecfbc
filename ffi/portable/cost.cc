// The time of a threadblock kernel. It need only rank the tiles and splits of one kind of kernel.
#include <algorithm>

#include "plan/cost_model.h"
#include "portable/family.h"
#include "schedule/flat_k.h"

namespace jaxgemm {
namespace {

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
