#include "api/launch.h"

#include <set>

#include "api/instances.h"
#include "plan/candidates.h"
#include "portable/params_builder.h"
#include "runtime/cuda_error.h"
#include "runtime/device_query.h"
#include "runtime/launch_kernel.h"
#include "sm90/conv/params_builder.h"
#include "sm90/k_major/params_builder.h"
#include "sm90/mixed/params_builder.h"

namespace jaxgemm {
namespace {

template <class Params>
void launch_tiles(const Plan& plan, const MatrixView& input, const Params& params,
                  cudaStream_t stream) {
  launch_kernel(plan.kernel->entry, &params,
                {.blocks = static_cast<int>(plan.order.clusters * plan.order.cluster_blocks),
                 .threads = plan.kernel->threads(),
                 .cluster_blocks = static_cast<int>(plan.order.cluster_blocks),
                 .shared_bytes = plan.shared_bytes(),
                 .starts_early = !plan.kernel->is_threadblock() && may_start_early(input),
                 .needs_l1 = plan.kernel->is_threadblock()},
                stream);
}

// `input` says where a and b are, and `output` where the epilogue puts their product.
void launch_product(const Plan& plan, const MatrixView& input, const MatrixView& output,
                    uintptr_t workspace, cudaStream_t stream) {
  const KernelSpec& kernel = *plan.kernel;
  const auto run = [&](const auto& params) { launch_tiles(plan, input, params, stream); };
  if (kernel.is_threadblock()) return run(make_threadblock_params(plan, input, output, workspace));
  if (kernel.tile.convolves) return run(make_conv_params(plan, input));
  if (kernel.tile.swaps_operands) return run(make_swapped_params(plan, input, output, workspace));
  if (kernel.tile.wants_k_major()) return run(make_k_major_params(plan, input, output, workspace));
  if (kernel.family == Family::kMixed)
    return run(make_mixed_params(plan, input, output, workspace));
  run(DenseParams{
      .loader = make_loader_params(plan, input),
      .epilogue = TileEpilogueParams(output),
      .order = plan.order,
      .stages = plan.stages,
      .groups = plan.groups(workspace),
  });
}

// Returns the view that the product then reads.
MatrixView launch_copies(const Plan& plan, const MatrixView& view, uintptr_t workspace,
                         cudaStream_t stream) {
  const KernelSpec& kernel = *plan.kernel;
  const WorkspaceLayout& layout = plan.workspace;
  MatrixView input = view;
  for (Role role : {kA, kB}) {
    if (layout.padded_bytes[role] > 0)
      input = with_padded_operand(input, kernel, role, workspace + layout.offset(role));
  }
  if (kernel.tile.splits_f32()) {
    check_cuda(cudaMemsetAsync(reinterpret_cast<void*>(workspace + layout.copied_bytes()), 0,
                               layout.partials_offset() - layout.copied_bytes(), stream),
               "clear the workspace");
    launch_splitting(view, input, make_split_params(plan, view, workspace), stream);
    // A step's low terms follow all of its high ones.
    input.k.size = round_up<int64_t>(input.k.size, input.step_k());
  } else if (layout.copied_bytes() > 0) {
    kernel.tile.wants_k_major() ? launch_repacking(view, input, stream)
                                : launch_padding(kernel, view, input, stream);
  }
  return input;
}

void launch_exact_tiles(const MatrixView& view, TileFlags flags, cudaStream_t stream) {
  const Plan plan = exact_plan(kernels_for(Kind::kPlain), view, current_device());
  ThreadblockParams params = make_threadblock_params(plan, view, view, 0);
  params.chosen = flags;
  launch_tiles(plan, view, params, stream);
}

using Loads = std::set<void (*)()>;

// What may run before or after a tiled kernel. Split f32's exact kernel is in the table itself.
void add_passes(const KernelSpec& kernel, Loads& loads) {
  if (kernel.remedy == Remedy::kPadded)
    loads.insert(kernel.tile.wants_k_major() ? load_repacking : load_padding);
  if (!kernel.tile.convolves) loads.insert(kernel.is_grouped ? load_group_table : load_finish);
}

}  // namespace

void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, cudaStream_t stream) {
  if (plan.kernel->family == Family::kReference) return launch_reference(view, stream);
  if (plan.kernel->family == Family::kDirect) return launch_direct(plan, view, stream);

  const MatrixView input = launch_copies(plan, view, workspace, stream);
  const KSplit& split = plan.order.split;
  const MatrixView output =
      split.uses_workspace()
          ? partial_sums(view, split, workspace + plan.workspace.partials_offset())
          : view;
  if (view.is_grouped()) launch_group_table(plan, view, output, workspace, stream);
  launch_product(plan, input, output, workspace, stream);
  if (split.uses_workspace()) launch_finish(plan, output, view, stream);
  if (plan.kernel->tile.splits_f32())
    launch_exact_tiles(view, make_split_params(plan, view, workspace).flags, stream);
}

void load_kernels(Kind kind, DType a, DType b) {
  const Device& device = current_device();
  // Many names share their code.
  std::set<const void*> entries;
  Loads passes;
  for (const KernelSpec& kernel : kernels_for(kind)) {
    if (!runs_on(kernel, device) || !kernel.takes(a, b)) continue;
    if (kernel.family == Family::kReference) {
      load_reference();
    } else if (kernel.family == Family::kDirect) {
      load_direct(kernel.dtype);
    } else {
      entries.insert(kernel.entry);
      add_passes(kernel, passes);
    }
  }
  for (const void* entry : entries) load_kernel(entry);
  for (const auto load : passes) load();
}

}  // namespace jaxgemm
