#include "api/dispatch.h"

#include <set>
#include <unordered_map>

#include "passes/passes.h"
#include "plan/planner.h"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

constexpr size_t kMostPlans = 4096;

// Everything that the planner reads. Of an address, that is only its distance from alignment.
std::string key_of(const MatrixView& view, const Device& device, const Request& request) {
  std::string key;
  const auto add = [&](const auto&... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  add(&device, request.split_k, request.batch_invariant, request.workspace_bytes, request.share);
  add(view.activation, view.precision, view.batch.size(), view.outer_k.size());
  const Grouping& grouping = view.grouping;
  add(grouping.ragged, grouping.batch, grouping.all_groups, grouping.groups);
  if (view.convolves())
    add(view.convolution.contracts_last, view.convolution.y, view.convolution.x);
  const auto add_axis = [&](const Axis& axis) {
    add(axis.size, axis.stride, axis.block, axis.packed);
  };
  for (const Axis* axis : {&view.m, &view.n, &view.k, &view.stack}) add_axis(*axis);
  for (const Axis& axis : view.batch) add_axis(axis);
  for (const Axis& axis : view.outer_k) add_axis(axis);
  for (const TwinnedTensor& tensor : view.tensors) {
    add(tensor.address_bits() % kVectorBytes, tensor.twins.count, tensor.dtype, tensor.present,
        tensor.packed);
  }
  return key + request.glob;
}

void launch_exact_tiles(const MatrixView& view, const Launch& split) {
  for (const auto& kernel : kernels_for(Kind::kPlain)) {
    const Plan plan = kernel->exact_plan(view, current_device());
    if (plan.kernel)
      return kernel->launch(
          {plan, view, view, 0, split.stream, split.address_of(WorkspaceLayout::kFlags)});
  }
  throw std::logic_error("no exact kernel can finish the split product");
}

void run(PassKind pass, const MatrixView& view, Launch& launch) {
  switch (pass) {
    case PassKind::kPadding:
      return launch_padding(view, launch);
    case PassKind::kRepacking:
      return launch_repacking(view, launch);
    case PassKind::kSplitting:
      launch_splitting(view, launch);
      // A step's low terms follow all of its high ones.
      launch.input.k.size = round_up<int64_t>(view.k.size, view.step_k());
      return;
    case PassKind::kGroupTable:
      return launch_group_table(view, launch);
    case PassKind::kProduct:
      return launch.plan.kernel->launch(launch);
    case PassKind::kFinish:
      return launch_finish(view, launch);
    case PassKind::kExactTiles:
      return launch_exact_tiles(view, launch);
  }
}

}  // namespace

Plan cached_plan(const MatrixView& view, const Device& device, const Request& request) {
  thread_local std::unordered_map<std::string, Plan> plans;
  std::string key = key_of(view, device, request);
  if (const auto found = plans.find(key); found != plans.end()) return found->second;

  const Kernels& kernels = kernels_for(view.kind());
  const Plan plan = Planner(view, device, kernels, request).best();
  if (!plan.kernel) {
    throw std::invalid_argument(Explanation(view, device, kernels, request).reason);
  }
  if (plans.size() == kMostPlans) plans.clear();
  plans.emplace(std::move(key), plan);
  return plan;
}

Plan cached_plan(const MatrixView& view, const Device& device, const Request& request,
                 Presplit& presplit) {
  if (presplit.bytes > 0) {
    // Lowering chose as if the operand were split into the workspace.
    Request whole = request;
    whole.workspace_bytes += presplit.bytes;
    const auto plan = reading_presplit(cached_plan(view, device, whole), view, presplit.role);
    if (plan && plan->workspace.bytes() <= request.workspace_bytes) {
      check_presplit(view, presplit);
      return *plan;
    }
  }
  presplit = {};
  return cached_plan(view, device, request);
}

void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, cudaStream_t stream,
            const Presplit& presplit) {
  const WorkspaceLayout& layout = plan.workspace;
  Launch launch{plan, with_terms(view, presplit), view, workspace, stream};
  for (Role role : {kA, kB}) {
    if (layout.has_copy(role))
      launch.input = with_padded_operand(launch.input, *plan.kernel, role,
                                         launch.address_of(layout.copy_of(role)));
  }
  if (layout.partial_bytes() > 0)
    launch.output = partial_sums(view, plan.order.split, launch.address_of(layout.kPartials));
  for (PassKind pass : plan.passes()) run(pass, view, launch);
}

// The kernel of exact tiles takes the same types, and so is among these.
void load_kernels(Kind kind, DType a, DType b) {
  const Device& device = current_device();
  // Many names share their code.
  std::set<const void*> entries;
  std::set<void (*)()> passes;
  for (const auto& kernel : kernels_for(kind)) {
    if (!kernel->runs_on(device) || !kernel->takes(a, b)) continue;
    for (const void* entry : kernel->entries()) entries.insert(entry);
    if (kernel->remedy == Remedy::kPadded)
      passes.insert(kernel->copier == PassKind::kPadding ? load_padding : load_repacking);
  }
  if (kind != Kind::kConvolution) passes.insert(load_finish);
  if (kind == Kind::kGrouped) passes.insert(load_group_table);
  for (const void* entry : entries) load_kernel(entry);
  for (const auto load : passes) load();
}

}  // namespace jaxgemm
