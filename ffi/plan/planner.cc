#include "plan/planner.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "plan/cost_model.h"
#include "plan/text.h"

namespace jaxgemm {
namespace {

bool matches(const KernelSpec& kernel, const std::string& glob) {
  return glob.empty() || fnmatch(glob.c_str(), kernel.name.c_str(), 0) == 0;
}

Plan plan_kernel(const KernelSpec& kernel, const MatrixView& view, const Device& device) {
  if (kernel.family == Family::kReference)
    return {&kernel, {}, reference_microseconds(view, device)};
  const TileGrid grid{view.m.size, view.n.size, extent(view.batch), kernel.tile, kernel.cluster};
  const TileOrder order =
      make_tile_order(grid, device.sm_count, choose_banding(grid, device.sm_count),
                      choose_tail_pieces(grid, device.sm_count));
  return {&kernel, order, wgmma_microseconds(kernel, order, view, device)};
}

// The reference kernel sums in another order than the tensor cores. It is a last resort even where
// it would be quicker, so that a tiny problem gets the same bits as its larger neighbours.
bool is_better(const Plan& plan, const Plan& best) {
  const auto rank = [](const Plan& p) {
    return std::pair(p.kernel->family == Family::kReference, p.microseconds);
  };
  return !best.kernel || rank(plan) < rank(best);
}

std::string describe_failure(const std::vector<Verdict>& verdicts,
                             std::span<const KernelSpec> kernels, const std::string& glob) {
  if (verdicts.empty()) {
    return text("kernel='", glob, "' matches no kernel. Give a name such as '",
                kernels.front().name, "' or a glob such as '*wgmma*128x256*'.");
  }
  std::map<std::string, std::string> names_by_reason;
  for (const Verdict& verdict : verdicts) {
    names_by_reason[verdict.why_not] += "\n    " + verdict.kernel->name;
  }
  std::string message = text("no kernel that matches kernel='", glob, "' can run this product:");
  for (const auto& [reason, names] : names_by_reason) message += "\n  " + reason + ":" + names;
  return message;
}

// The obstacle met by a tensor-core kernel of the right type and layout, if there is such a one.
std::string nearest_obstacle(const std::vector<Verdict>& verdicts, const MatrixView& view) {
  const auto closeness = [&](const Verdict& verdict) {
    const KernelSpec& kernel = *verdict.kernel;
    const auto fits = [&](Role role) {
      const Axis& inner = kernel.major(role) == Major::kK ? view.k : view.free_axis(role);
      return int{inner.stride[role] == 1};
    };
    if (kernel.family == Family::kReference) return -1;
    return 4 * (kernel.dtype == view.tensors[kA].dtype) + fits(kA) + fits(kB);
  };
  return std::ranges::max_element(verdicts, {}, closeness)->why_not;
}

std::string describe_choice(const Explanation& explanation, const MatrixView& view) {
  const auto& [plan, reason, verdicts] = explanation;
  if (verdicts.size() == 1) return "the only kernel that matches the kernel option";
  if (plan.kernel->family == Family::kReference) {
    return "no tensor-core kernel can run it: " + nearest_obstacle(verdicts, view);
  }
  const auto able = std::ranges::count_if(verdicts, [](auto& v) { return bool{v.microseconds}; });
  return text("the fastest of ", able, " that can run it, at an estimated ", plan.microseconds,
              " us", view.swapped ? "; a and b are swapped, as the result runs along M" : "");
}

}  // namespace

Plan make_plan(const MatrixView& view, const Device& device, std::span<const KernelSpec> kernels,
               const std::string& glob) {
  Plan best;
  for (const KernelSpec& kernel : kernels) {
    if (!can_implement(kernel, view, device) || !matches(kernel, glob)) continue;
    const Plan plan = plan_kernel(kernel, view, device);
    if (is_better(plan, best)) best = plan;
  }
  return best;
}

Explanation explain_plan(const MatrixView& view, const Device& device,
                         std::span<const KernelSpec> kernels, const std::string& glob) {
  Explanation explanation{make_plan(view, device, kernels, glob), {}, {}};
  for (const KernelSpec& kernel : kernels) {
    if (!matches(kernel, glob)) continue;
    Verdict& verdict = explanation.verdicts.emplace_back(Verdict{&kernel, {}, {}});
    if (!can_implement(kernel, view, device, &verdict.why_not)) continue;
    verdict.microseconds = plan_kernel(kernel, view, device).microseconds;
    if (&kernel == explanation.plan.kernel) continue;
    verdict.why_not = kernel.family == Family::kReference
                          ? "used only where no tensor-core kernel can run"
                          : text("no faster: an estimated ", *verdict.microseconds, " us against ",
                                 explanation.plan.microseconds);
  }
  explanation.reason = explanation.plan.kernel
                           ? describe_choice(explanation, view)
                           : describe_failure(explanation.verdicts, kernels, glob);
  return explanation;
}

}  // namespace jaxgemm
