#include "plan/planner.h"

#include <fnmatch.h>

#include <algorithm>

#include "plan/text.h"

namespace jaxgemm {
namespace {

// Under batch invariance the slices follow from K alone. Up to this depth there is one, which
// every kernel can run; past it, a small result would leave most of the GPU idle for too long.
constexpr int64_t kInvariantUnsplitSteps = 16384 / kTileK;
constexpr int64_t kInvariantSliceSteps = 2048 / kTileK;
constexpr int64_t kInvariantMaxSlices = 128;

// The reference kernel sums in another order than the tensor cores. It is a last resort even where
// it would be quicker, so that a tiny problem gets the same bits as its larger neighbours.
bool is_better(const Plan& plan, const Plan& best) {
  const auto rank = [](const Plan& p) {
    return std::pair(p.kernel->family == Family::kReference, p.microseconds);
  };
  return plan.kernel && (!best.kernel || rank(plan) < rank(best));
}

}  // namespace

Planner::Planner(const MatrixView& view, const Device& device, std::span<const KernelSpec> kernels,
                 const Request& request)
    : view_(view), device_(device.part(request.share)), kernels_(kernels), request_(request) {
  if (!(request.share > 0 && request.share <= 1))
    refuse("the share is ", request.share, ", but must be above 0 and at most 1");
  const Plan aligned = aligned_plan(device);
  slices_ = {fixed_slice_steps(aligned), aligned.order.split.reduction == Reduction::kStream};
  if (request.batch_invariant) scaling_ = Scaling::kWeights;
  if (aligned.kernel) scaling_ = aligned.kernel->mixed.scaling;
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
  if (request_.batch_invariant) {
    // A mixed-input kernel has no registers for a second set of sums, so a large M could not
    // follow.
    if (steps <= kInvariantUnsplitSteps || narrow_role(view_.tensors)) return steps;
    return std::max(kInvariantSliceSteps, ceil_div(steps, kInvariantMaxSlices));
  }
  return aligned.kernel ? aligned.order.split.slice_steps : 0;
}

bool Planner::allows(const KernelSpec& kernel) const {
  return request_.glob.empty() || fnmatch(request_.glob.c_str(), kernel.name.c_str(), 0) == 0;
}

Plan Planner::best_of(const KernelSpec& kernel, std::string* why_not) const {
  Plan best;
  if (!can_implement(kernel, view_, device_, why_not)) return best;
  if (kernel.family == Family::kMixed &&
      kernel.mixed.scaling != scaling_.value_or(kernel.mixed.scaling)) {
    if (why_not)
      *why_not = request_.batch_invariant ? "scales in a way that a larger batch cannot follow"
                                          : "would give other bits than aligned addresses do";
    return best;
  }
  for (const Plan& plan :
       candidate_plans(kernel, view_, device_, slices_, request_.workspace_bytes, why_not)) {
    if (is_better(plan, best)) best = plan;
  }
  return best;
}

Plan Planner::best() const {
  Plan best;
  for (const KernelSpec& kernel : kernels_) {
    if (!allows(kernel)) continue;
    const Plan plan = best_of(kernel);
    if (is_better(plan, best)) best = plan;
  }
  return best;
}

}  // namespace jaxgemm
