#include "sm90/direct/family.h"

#include <set>

#include "plan/checks.h"
#include "plan/cost_model.h"

namespace jaxgemm {
namespace {

struct DirectFit : Fit {
  JAXGEMM_FITTED(start);      // from the previous kernel's end
  JAXGEMM_FITTED(latency);    // of a warp's step
  JAXGEMM_FITTED(issue);      // more, for a whole step of K
  JAXGEMM_FITTED(sum);        // to add the warps' slices
  JAXGEMM_FITTED(sum_slice);  // for each of them
  JAXGEMM_FITTED(tile);       // that one keeps its SM busy for
  JAXGEMM_FITTED(step);       // more, for each of its steps
  JAXGEMM_FITTED(lines);      // and for the cache lines that a step touches
};
constexpr DirectFit kFit{{"direct"}};

double estimate(const KSplit& split, const MatrixView& view, const Device& device) {
  constexpr int kResidentWarps = 18;  // of an SM, by their registers
  const DirectGrid grid(view, split);
  const double depth = std::min<double>(1, ceil_div<int64_t>(view.k.size, 16) / 4.0);
  const double steps = 1.0 * ceil_div<uint32_t>(split.slices(), grid.warps) * split.slice_steps;
  const double sum = split.slices() > 1 ? kFit.sum + kFit.sum_slice * split.slices() : 0;
  const double blocks_per_sm = ceil_div<int64_t>(grid.blocks, device.sm_count);
  const double waves = std::max(1.0, blocks_per_sm / (kResidentWarps / grid.warps));
  const double latency = waves * (steps * (kFit.latency + kFit.issue * depth) + sum);

  const double lines = std::min<double>(1, (view.m.size + view.n.size) / 24.0);
  const double tile = kFit.tile + split.steps * depth * (kFit.step + lines * kFit.lines);
  const double work = ceil_div<int64_t>(grid.tiles, device.sm_count) * tile;
  return (kFit.start + latency + work) / kClocksPerMicrosecond;
}

// It could read any strides, but a large operand without a unit one is better transposed first.
bool takes_strides(const Checks& check, Role role) {
  return check.operand_strides(role) &&
         check.require(check.view.k.stride[role] <= kMaxDimension, check.view.name(role),
                       " has a stride along K past 2^31");
}

}  // namespace

Kernels direct_family(Kind kind) {
  if (kind != Kind::kPlain) return {};
  Kernels kernels;
  for (DType dtype : {DType::kBF16, DType::kF16}) {
    kernels.push_back(std::make_unique<DirectKernel>(
        KernelSpec{.name = text("sm90_mma_", short_name(dtype), "_", kDirectTileM, "x",
                                kDirectTileN, "x", kTileK, "_direct_align1"),
                   .instruction = "mma",
                   .dtype = dtype,
                   .tile_m = kDirectTileM,
                   .tile_n = kDirectTileN,
                   .depth = kTileK,
                   .has_gate_beside_up = true,  // for which it is too narrow
                   .alignment_bytes = bytes_of(dtype)}));
  }
  return kernels;
}

bool DirectKernel::accepts(const Checks& check) const {
  return check.types() && check.form() && check.fused_epilogue() && takes_strides(check, kA) &&
         takes_strides(check, kB) && check.result_strides() && check.operand_alignment();
}

// It gives the bits of both, and is slow but for tiny products, so it must never be alone.
Tier DirectKernel::tier(const MatrixView&, std::span<const Kernel* const> allowed) const {
  const bool has_wgmma = std::ranges::any_of(
      allowed, [](const Kernel* other) { return other->instruction == "wgmma"; });
  return has_wgmma ? Tier::kHopper : Tier::kAmpereMma;
}

std::vector<Plan> DirectKernel::candidates(const MatrixView& view, const Device& device,
                                           const Limits& limits, std::string*) const {
  const int64_t steps = view.steps();
  std::vector<Plan> plans;
  for (int64_t length : limits.slice_steps ? std::set{limits.slice_steps}
                                           : std::set{steps, ceil_div<int64_t>(steps, 4),
                                                      ceil_div<int64_t>(steps, kDirectMostWarps)}) {
    Plan& plan = plans.emplace_back(Plan{.kernel = this});
    plan.order.split = {static_cast<uint32_t>(steps), static_cast<uint32_t>(length),
                        length < steps ? Reduction::kBlock : Reduction::kNone};
    plan.microseconds = estimate(plan.order.split, view, device);
  }
  return plans;
}

}  // namespace jaxgemm
