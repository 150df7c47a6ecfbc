#include "plan/explanation.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "problem/alignment.h"

namespace jaxgemm {
namespace {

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

// The obstacle met by the tiled kernel that comes nearest to fitting.
std::string nearest_obstacle(const std::vector<Verdict>& verdicts, const MatrixView& view,
                             const Device& device) {
  const auto nearness = [&](const Verdict& verdict) {
    const KernelSpec& kernel = *verdict.kernel;
    const auto fits = [&](Role role) { return kernel.inner_axis(view, role).stride[role] == 1; };
    const std::optional<Role> narrow = narrow_role(view.tensors);
    return std::tuple(
        kernel.family != Family::kReference, runs_on(kernel, device),
        kernel.takes_codes() == narrow.has_value(), kernel.takes(view.grouping.ragged),
        kernel.takes(view.tensors[narrow == kA ? kB : kA].dtype),
        kernel.precision == view.precision, family_name(kernel) == "wgmma",
        -kernel.alignment_bytes * kernel.is_threadblock(), kernel.mixed.widening == Widening::kAny,
        kernel.tile.promotes() && is_fp8(kernel.dtype), fits(kA) + fits(kB),
        kernel.remedy == Remedy::kRealigned, kernel.tile_n);
  };
  return std::ranges::max_element(verdicts, {}, nearness)->why_not;
}

std::string describe_split(const KSplit& split) {
  constexpr const char* kWhere[] = {"", "one after another", "within a block", "within a cluster",
                                    "through the workspace"};
  if (split.reduction == Reduction::kNone) return "";
  if (split.reduction == Reduction::kStream) return "; K is streamed through the workspace";
  return text("; K is summed in ", split.slices(), " slices, ",
              kWhere[static_cast<int>(split.reduction)]);
}

std::string describe_layout(const KernelSpec& kernel, const MatrixView& view) {
  if (kernel.tile.splits_f32())
    return "; a and b are split into two f16 terms, and FMA takes over any tile in doubt";
  std::string message;
  for (Role role : {kA, kB}) {
    if (!kernel.tile.wants_k_major() || view.major(role) == Major::kK) continue;
    message += text("; ", view.name(role), " is not K-major, so it is transposed ",
                    kernel.pads(view, role) ? "into the workspace" : "in shared memory");
  }
  return message;
}

std::string describe_convolution(const std::vector<Verdict>& verdicts, const KernelSpec& kernel,
                                 const Convolution& conv) {
  const auto by_tma = std::ranges::find_if(verdicts, [&](const Verdict& verdict) {
    const KernelSpec& other = *verdict.kernel;
    return other.tile.loader == Loader::kTma && other.dtype == kernel.dtype &&
           other.b_major == kernel.b_major;
  });
  const bool must_gather = by_tma != verdicts.end() && !by_tma->plan.kernel;
  return text(
      conv.phases() > 1 ? text("; its ", conv.phases(), " phases skip the inserted zeros") : "",
      must_gather
          ? "; it gathers its operands, since a kernel that uses TMA cannot run: " + by_tma->why_not
          : "");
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

std::string describe_alignment(const Plan& plan, const MatrixView& view, const Device& device,
                               std::span<const KernelSpec> kernels, Request request) {
  const KernelSpec& kernel = *plan.kernel;
  std::string message;
  if (kernel.family == Family::kDirect || kernel.tile.splits_f32()) return message;
  const auto note = [&](Role role, const Axis& inner, const char* remedy) {
    const std::string fault = describe_misalignment(view, role, inner);
    if (!fault.empty()) message += text("; ", fault, ", so ", remedy);
  };
  for (Role role : {kA, kB}) {
    note(role, kernel.inner_axis(view, role),
         kernel.is_threadblock()                 ? "it is loaded in narrower pieces"
         : plan.workspace.padded_bytes[role] > 0 ? "a padded copy is made"
                                                 : "the kernel realigns it");
  }
  if (kernel.is_threadblock()) return message;
  note(kD, view.n, "it is stored in narrower pieces");
  if (message.empty()) return message;
  request.glob.clear();
  const MatrixView twin = aligned_twin(view, kernel);
  const double aligned = Planner(twin, device, kernels, request).best().microseconds;
  return message +
         text("; misalignment costs about ", std::max(0.0, plan.microseconds - aligned), " us");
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

Explanation explain_plan(const MatrixView& view, const Device& device,
                         std::span<const KernelSpec> kernels, const Request& request) {
  const Planner planner(view, device, kernels, request);
  Explanation explanation{planner.best(), {}, {}};
  auto& [plan, reason, verdicts] = explanation;
  for (const KernelSpec& kernel : kernels) {
    if (!planner.allows(kernel)) continue;
    Verdict& verdict = verdicts.emplace_back(Verdict{&kernel, {}, {}});
    verdict.plan = planner.best_of(kernel, &verdict.why_not);
    if (!verdict.plan.kernel || &kernel == plan.kernel) continue;
    verdict.why_not = planner.tier(kernel) > planner.tier(*plan.kernel)
                          ? text("used only where no kernel like ", plan.kernel->name, " can run")
                          : text("no faster: an estimated ", verdict.plan.microseconds,
                                 " us against ", plan.microseconds);
  }
  if (!plan.kernel) {
    reason = request.glob.empty()
                 ? "no kernel can run it: " + nearest_obstacle(verdicts, view, device)
                 : describe_failure(verdicts, kernels, request.glob);
  } else if (plan.kernel->family == Family::kReference) {
    reason = verdicts.size() == 1
                 ? describe_rank(verdicts, planner, plan)
                 : "no tiled kernel can run it: " + nearest_obstacle(verdicts, view, device);
  } else {
    reason = text(describe_rank(verdicts, planner, plan), ", at an estimated ", plan.microseconds,
                  " us", view.swapped ? "; a and b are swapped, as the result runs along M" : "",
                  describe_split(plan.order.split), describe_layout(*plan.kernel, view),
                  view.convolves() ? describe_convolution(verdicts, *plan.kernel, view.convolution)
                                   : describe_alignment(plan, view, device, kernels, request));
  }
  return explanation;
}

}  // namespace jaxgemm
