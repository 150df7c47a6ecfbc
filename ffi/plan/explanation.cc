#include <algorithm>
#include <map>

#include "core/portable.h"
#include "plan/planner.h"
#include "problem/matrix_view.h"

namespace jaxgemm {
namespace {

std::string describe_failure(const std::vector<Verdict>& verdicts, const Kernels& kernels,
                             const std::string& glob) {
  if (verdicts.empty()) {
    return text("kernel='", glob, "' matches no kernel. Give a name such as '",
                kernels.front()->name, "' or a glob such as '*wgmma*128x256*'.");
  }
  std::map<std::string, std::string> names_by_reason;
  for (const Verdict& verdict : verdicts) {
    names_by_reason[verdict.why_not] += "\n    " + verdict.kernel->name;
  }
  std::string message = text("no kernel that matches kernel='", glob, "' can run this product:");
  for (const auto& [reason, names] : names_by_reason) message += "\n  " + reason + ":" + names;
  return message;
}

// The obstacle met by the tiled kernel that comes nearest to fitting.
std::string nearest_obstacle(const std::vector<Verdict>& verdicts, const MatrixView& view,
                             const Device& device) {
  const auto nearness = [&](const Verdict& verdict) {
    const KernelSpec& kernel = *verdict.kernel;
    const auto fits = [&](Role role) { return kernel.inner_axis(view, role).stride[role] == 1; };
    const std::optional<Role> narrow = narrow_role(view.tensors);
    return std::tuple(
        !kernel.takes_anything, kernel.runs_on(device), kernel.takes_codes() == narrow.has_value(),
        kernel.takes(view.grouping.ragged),
        kernel.takes(view.tensors[narrow == kA ? kB : kA].dtype),
        kernel.precision == view.precision, kernel.generality, kernel.codes <= Codes::kAny,
        fits(kA) + fits(kB), kernel.remedy == Remedy::kRealigned, kernel.tile_n);
  };
  return std::ranges::max_element(verdicts, {}, nearness)->why_not;
}

std::string describe_split(const KSplit& split) {
  constexpr const char* kWhere[] = {"", "one after another", "within a block", "within a cluster",
                                    "through the workspace"};
  if (split.reduction == Reduction::kNone) return "";
  if (split.reduction == Reduction::kStream) return "; K is streamed through the workspace";
  if (split.slices() == 1) return "; a second kernel runs the epilogue";
  return text("; K is summed in ", split.slices(), " slices, ",
              kWhere[static_cast<int>(split.reduction)]);
}

std::string describe_rank(const std::vector<Verdict>& verdicts, const Planner& planner,
                          const Plan& best) {
  if (verdicts.size() == 1) return "the only kernel that matches the kernel option";
  const auto able = std::ranges::count_if(verdicts, [&](const Verdict& verdict) {
    return verdict.plan.kernel && planner.tier(*verdict.kernel) == planner.tier(*best.kernel);
  });
  return text("the fastest of ", able, " that can run it");
}

}  // namespace

Explanation::Explanation(const MatrixView& view, const Device& device, const Kernels& kernels,
                         const Request& request)
    : view(view), device(device), kernels(kernels), request(request) {
  const Planner planner(view, device, kernels, request);
  plan = planner.best();
  for (const Kernel* kernel : planner.allowed()) {
    Verdict& verdict = verdicts.emplace_back(Verdict{kernel, {}, {}});
    verdict.plan = planner.best_of(*kernel, &verdict.why_not);
    if (!verdict.plan.kernel || kernel == plan.kernel) continue;
    verdict.why_not = planner.tier(*kernel) > planner.tier(*plan.kernel)
                          ? text("used only where no kernel like ", plan.kernel->name, " can run")
                          : text("no faster: an estimated ", verdict.plan.microseconds,
                                 " us against ", plan.microseconds);
  }
  if (!plan.kernel) {
    reason = request.glob.empty()
                 ? "no kernel can run it: " + nearest_obstacle(verdicts, view, device)
                 : describe_failure(verdicts, kernels, request.glob);
  } else if (plan.kernel->takes_anything) {
    reason = verdicts.size() == 1
                 ? describe_rank(verdicts, planner, plan)
                 : "no tiled kernel can run it: " + nearest_obstacle(verdicts, view, device);
  } else {
    reason = text(describe_rank(verdicts, planner, plan), ", at an estimated ", plan.microseconds,
                  " us", view.swapped ? "; a and b are swapped, as the result runs along M" : "",
                  describe_split(plan.order.split), plan.kernel->describe(*this));
  }
}

std::string Explanation::misalignment(Role role, const Axis& inner, std::string_view remedy) const {
  const std::string fault = describe_misalignment(view, role, inner);
  return fault.empty() ? "" : text("; ", fault, ", so ", remedy);
}

}  // namespace jaxgemm
