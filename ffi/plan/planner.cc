#include "plan/planner.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/text.h"

namespace jaxgemm {
namespace {

// Under batch invariance the slices follow from K alone. Up to this depth there is one, which
// every kernel can run; past it, a small result would leave most of the GPU idle for too long.
constexpr int64_t kInvariantUnsplitK = 16384;
constexpr int64_t kInvariantSliceK = 2048;
constexpr int64_t kInvariantMaxSlices = 128;

// Threadblock kernels give the same bits if this is the same.
constexpr int kPlainSummation = -1;
int summation_of(const KernelSpec& kernel) {
  return kernel.threadblock.widens_in_registers() ? kernel.instance : kPlainSummation;
}

}  // namespace

std::string label_of(const Plan& plan) {
  constexpr const char* kResidencies[] = {"", "-half", "-paired"};
  const KSplit& split = plan.order.split;
  return text(split.slices(), "x", split.slice_steps, "-", name_of(split.reduction),
              kResidencies[static_cast<int>(plan.residency)],
              plan.memory.bytes > 0 ? text("-", plan.memory.stages, "stages") : "");
}

Planner::Planner(const MatrixView& view, const Device& device, std::span<const KernelSpec> kernels,
                 const Request& request)
    : view_(view), device_(device.part(request.share)), kernels_(kernels), request_(request) {
  if (!(request.share > 0 && request.share <= 1))
    refuse("the share is ", request.share, ", but must be above 0 and at most 1");
  if (view.is_grouped() && request.split_k > 1)
    refuse("split_k is ", request.split_k, ", but a grouped product does not split K");
  glob_ = request.glob.substr(0, request.glob.find('@'));
  if (glob_ != request.glob) label_ = request.glob.substr(glob_.size() + 1);
  allows_wgmma_ = std::ranges::any_of(kernels, [&](const KernelSpec& kernel) {
    return family_name(kernel) == "wgmma" && allows(kernel);
  });
  const Plan aligned = aligned_plan(device);
  slices_ = {fixed_slice_steps(aligned), aligned.order.split.reduction == Reduction::kStream};
  if (request.batch_invariant)
    scaling_ = Scaling::kWeights, summation_ = kPlainSummation, splits_f32_ = false;
  if (aligned.kernel)
    scaling_ = aligned.kernel->mixed.scaling, splits_f32_ = aligned.kernel->tile.splits_f32();
  if (aligned.kernel && aligned.kernel->is_threadblock())
    summation_ = summation_of(*aligned.kernel);
}

Plan Planner::aligned_plan(const Device& whole) const {
  const auto misaligned = [](const TwinnedTensor& t) {
    return t.address_bits() % kVectorBytes != 0;
  };
  if (std::ranges::none_of(view_.tensors, misaligned)) return {};
  MatrixView aligned = view_;
  for (TwinnedTensor& tensor : aligned.tensors) tensor.move_to(0);
  const Plan plan = Planner(aligned, whole, kernels_, request_).best();
  return plan.kernel && plan.kernel->family != Family::kReference ? plan : Plan{};
}

int64_t Planner::fixed_slice_steps(const Plan& aligned) const {
  const int64_t steps = view_.steps();
  if (request_.split_k > 0) return ceil_div(steps, std::min(request_.split_k, steps + 1));
  if (multiplies_integers(view_.tensors)) return 0;  // any order gives the same bits
  if (request_.batch_invariant) {
    // A kernel of codes has no registers for a second set of sums, so a large M could not follow.
    const bool has_codes = narrow_role(view_.tensors) || multiplies_bytes(view_.tensors);
    if (steps <= kInvariantUnsplitK / view_.step_k() || has_codes) return steps;
    return std::max(kInvariantSliceK / view_.step_k(), ceil_div(steps, kInvariantMaxSlices));
  }
  return aligned.kernel ? aligned.order.split.slice_steps : 0;
}

bool Planner::allows(const KernelSpec& kernel) const {
  return request_.glob.empty() || fnmatch(glob_.c_str(), kernel.name.c_str(), 0) == 0;
}

Tier Planner::tier(const KernelSpec& kernel) const {
  if (kernel.family == Family::kReference) return Tier::kReference;
  // It gives the bits of both, and is slow but for tiny products, so it must never be alone.
  if (kernel.family == Family::kDirect && !allows_wgmma_) return Tier::kAmpereMma;
  // Its passes cost a small product more than FMA does.
  if (kernel.tile.splits_f32()) return Tier::kSimt;
  // Short runs of K leave most of its stage empty, and integers have the same bits in any kernel.
  if (!kernel.is_threadblock() && multiplies_integers(view_.tensors) && !view_.outer_k.empty())
    return Tier::kAmpereMma;
  if (!kernel.is_threadblock()) return Tier::kHopper;
  const ThreadblockConfig& config = kernel.threadblock;
  if (!config.uses_tensor_cores()) return Tier::kSimt;
  if (config.operation == WarpOperation::kWmma) return Tier::kWmma;
  return config.architecture == kAmpere ? Tier::kAmpereMma : Tier::kTuringMma;
}

bool Planner::is_better(const Plan& plan, const Plan& best) const {
  const auto rank = [&](const Plan& p) { return std::pair(tier(*p.kernel), p.microseconds); };
  return plan.kernel && (!best.kernel || rank(plan) < rank(best));
}

bool Planner::keeps_rounding(const KernelSpec& kernel) const {
  if (kernel.tile.splits_f32() != splits_f32_.value_or(kernel.tile.splits_f32())) return false;
  if (!kernel.takes_codes()) return true;
  const int summation = summation_of(kernel);
  return kernel.mixed.scaling == scaling_.value_or(kernel.mixed.scaling) &&
         (!kernel.is_threadblock() || summation == summation_.value_or(summation));
}

std::vector<Plan> Planner::plans_of(const KernelSpec& kernel, std::string* why_not) const {
  if (!can_implement(kernel, view_, device_, why_not)) return {};
  if (!keeps_rounding(kernel)) {
    if (why_not)
      *why_not = !request_.batch_invariant ? "would give other bits than aligned addresses do"
                 : kernel.tile.splits_f32()
                     ? "leaves whole tiles to the exact kernel, so one row's bits depend on others"
                     : "scales in a way that a larger batch cannot follow";
    return {};
  }
  const int64_t on_hand = request_.workspace_bytes;
  if (view_.convolves()) return conv_plans(kernel, view_, device_, why_not);
  if (view_.is_grouped()) return grouped_plans(kernel, view_, device_, on_hand, why_not);
  return candidate_plans(kernel, view_, device_, slices_, on_hand, why_not);
}

Plan Planner::best_of(const KernelSpec& kernel, std::string* why_not) const {
  Plan best;
  const std::vector<Plan> plans = plans_of(kernel, why_not);
  for (const Plan& plan : plans) {
    if (is_better(plan, best) && (label_.empty() || label_ == label_of(plan))) best = plan;
  }
  if (why_not && !best.kernel && !plans.empty())
    *why_not = text("has no plan '", label_, "', but has '", label_of(plans.front()), "'");
  return best;
}

Plan Planner::best() const {
  Plan best;
  for (const KernelSpec& kernel : kernels_) {
    if ((best.kernel && tier(kernel) > tier(*best.kernel)) || !allows(kernel)) continue;
    const Plan plan = best_of(kernel);
    if (is_better(plan, best)) best = plan;
  }
  return best;
}

}  // namespace jaxgemm
