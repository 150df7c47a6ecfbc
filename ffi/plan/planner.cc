#include "plan/planner.h"

#include <fnmatch.h>

#include <map>

#include "plan/checks.h"

namespace jaxgemm {
namespace {

// Under batch invariance the slices follow from K alone. Up to this depth there is one, which
// every kernel can run; past it, a small result would leave most of the GPU idle for too long.
constexpr int64_t kInvariantUnsplitK = 16384;
constexpr int64_t kInvariantSliceK = 2048;
constexpr int64_t kInvariantMaxSlices = 128;

Plan aligned_plan(const MatrixView& view, const Device& device, const Kernels& kernels,
                  const Request& request) {
  const auto misaligned = [](const TwinnedTensor& t) {
    return t.address_bits() % kVectorBytes != 0;
  };
  if (std::ranges::none_of(view.tensors, misaligned)) return {};
  MatrixView aligned = view;
  for (TwinnedTensor& tensor : aligned.tensors) tensor.move_to(0);
  const Plan plan = Planner(aligned, device, kernels, request).best();
  return plan.kernel && !plan.kernel->takes_anything ? plan : Plan{};
}

int64_t fixed_slice_steps(const MatrixView& view, const Request& request, const Plan& aligned) {
  const int64_t steps = view.steps();
  if (request.split_k > 0) return ceil_div(steps, std::min(request.split_k, steps + 1));
  if (multiplies_integers(view.tensors)) return 0;  // any order gives the same bits
  if (request.batch_invariant) {
    // A kernel of codes has no registers for a second set of sums, so a large M could not follow.
    const bool has_codes = narrow_role(view.tensors) || multiplies_bytes(view.tensors);
    if (steps <= kInvariantUnsplitK / view.step_k() || has_codes || view.is_grouped()) return steps;
    return std::max(kInvariantSliceK / view.step_k(), ceil_div(steps, kInvariantMaxSlices));
  }
  return aligned.kernel ? aligned.order.split.slice_steps : 0;
}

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

std::string describe_split(const TileOrder& order) {
  const KSplit& split = order.split;
  constexpr const char* kWhere[] = {"", "one after another", "within a block", "within a cluster",
                                    "through the workspace"};
  if (split.reduction == Reduction::kNone) return "";
  if (split.reduction == Reduction::kStream) return "; K is streamed through the workspace";
  if (split.slices() == 1) return "; a second kernel runs the epilogue";
  return text("; K is summed in ", split.slices(), " slices, ",
              kWhere[static_cast<int>(split.reduction)],
              order.lone_items > 0 ? ", with the last ones streamed over the spare SMs" : "");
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

std::vector<PassKind> Plan::passes() const {
  std::vector<PassKind> passes;
  if (workspace.copied_bytes() > 0) passes.push_back(kernel->copier);
  if (workspace.sizes[workspace.kGroups] > 0) passes.push_back(PassKind::kGroupTable);
  passes.push_back(PassKind::kProduct);
  if (workspace.sizes[workspace.kPartials] > 0) passes.push_back(PassKind::kFinish);
  if (workspace.sizes[workspace.kFlags] > 0) passes.push_back(PassKind::kExactTiles);
  return passes;
}

std::string Plan::label() const {
  constexpr const char* kResidencies[] = {"", "-half", "-paired"};
  return text(order.split.slices(), "x", order.split.slice_steps, "-",
              name_of(order.split.reduction), kResidencies[static_cast<int>(residency)]);
}

Planner::Planner(const MatrixView& view, const Device& device, const Kernels& kernels,
                 const Request& request)
    : view_(view), device_(device.part(request.share)), request_(request) {
  if (!(request.share > 0 && request.share <= 1))
    refuse("the share is ", request.share, ", but must be above 0 and at most 1");
  if (view.is_grouped() && request.split_k > 1)
    refuse("split_k is ", request.split_k, ", but a grouped product does not split K");
  const std::string glob = request.glob.substr(0, request.glob.find('@'));
  if (glob != request.glob) label_ = request.glob.substr(glob.size() + 1);
  for (const auto& kernel : kernels) {
    if (request.glob.empty() || fnmatch(glob.c_str(), kernel->name.c_str(), 0) == 0)
      allowed_.push_back(kernel.get());
  }
  const Plan aligned = aligned_plan(view, device, kernels, request);
  aligned_kernel_ = aligned.kernel;
  limits_ = {fixed_slice_steps(view, request, aligned),
             aligned.order.split.reduction == Reduction::kStream, request.workspace_bytes};
}

bool Planner::is_better(const Plan& plan, const Plan& best) const {
  const auto rank = [&](const Plan& p) { return std::pair(tier(*p.kernel), p.microseconds); };
  return plan.kernel && (!best.kernel || rank(plan) < rank(best));
}

const char* Planner::change_of_bits(const Kernel& kernel) const {
  const Numerics& own = kernel.numerics;
  if (request_.batch_invariant && own != Numerics{}) {
    return own.rounding == Numerics::kSplitTerms
               ? "leaves whole tiles to the exact kernel, so one row's bits depend on others"
               : "scales in a way that a larger batch cannot follow";
  }
  if (!aligned_kernel_ || kernel.takes_anything) return nullptr;
  // Other instructions may sum in another order anyway, and serve only where these cannot.
  const Numerics& wanted = aligned_kernel_->numerics;
  const bool keeps = kernel.instruction == aligned_kernel_->instruction
                         ? own == wanted
                         : own.rounding == wanted.rounding;
  return keeps ? nullptr : "would give other bits than aligned addresses do";
}

std::vector<Plan> Planner::plans_of(const Kernel& kernel, std::string* why_not) const {
  const Checks check{kernel, view_, why_not};
  if (!check.require(kernel.runs_on(device_), "needs sm_", kernel.min_compute_capability,
                     ", but the ", device_.name, " is sm_", device_.compute_capability) ||
      !kernel.accepts(check))
    return {};
  if (const char* change = change_of_bits(kernel); !check.require(!change, change)) return {};
  return kernel.candidates(view_, device_, limits_, why_not);
}

Plan Planner::best_of(const Kernel& kernel, std::string* why_not) const {
  Plan best;
  const std::vector<Plan> plans = plans_of(kernel, why_not);
  for (const Plan& plan : plans) {
    if (is_better(plan, best) && (label_.empty() || label_ == kernel.label(plan))) best = plan;
  }
  if (why_not && !best.kernel && !plans.empty())
    *why_not = text("has no plan '", label_, "', but has '", kernel.label(plans.front()), "'");
  return best;
}

Plan Planner::best() const {
  Plan best;
  for (const Kernel* kernel : allowed_) {
    if (best.kernel && tier(*kernel) > tier(*best.kernel)) continue;
    const Plan plan = best_of(*kernel);
    if (is_better(plan, best)) best = plan;
  }
  return best;
}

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
                  describe_split(plan.order), plan.kernel->describe(*this));
  }
}

std::string Explanation::misalignment(Role role, const Axis& inner, std::string_view remedy) const {
  const std::string fault = describe_misalignment(view, role, inner);
  return fault.empty() ? "" : text("; ", fault, ", so ", remedy);
}

}  // namespace jaxgemm
