#include "api/launch.h"

#include <set>

#include "api/families.h"
#include "passes/passes.h"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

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

void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, cudaStream_t stream) {
  const WorkspaceLayout& layout = plan.workspace;
  Launch launch{plan, view, view, workspace, stream};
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
