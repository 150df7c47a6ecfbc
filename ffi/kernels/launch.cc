#include "kernels/launch.h"

#include "kernels/conv_params_builder.h"
#include "kernels/k_major_params_builder.h"
#include "kernels/mixed_params_builder.h"
#include "kernels/params_builder.h"
#include "kernels/sm90_conv.h"
#include "kernels/sm90_dense.h"
#include "kernels/sm90_k_major.h"
#include "kernels/sm90_mixed.h"
#include "kernels/threadblock.h"
#include "kernels/threadblock_params_builder.h"
#include "plan/candidates.h"
#include "runtime/cuda_error.h"
#include "runtime/device_query.h"
#include "runtime/launch_kernel.h"

namespace jaxgemm {
namespace {

void launch_tiles(const Plan& plan, const MatrixView& input, const void* entry, const void* params,
                  cudaStream_t stream) {
  launch_kernel(entry, params,
                {.blocks = static_cast<int>(plan.order.clusters * plan.order.cluster_blocks),
                 .threads = plan.kernel->threads(),
                 .cluster_blocks = static_cast<int>(plan.order.cluster_blocks),
                 .shared_bytes = plan.shared_bytes(),
                 .starts_early = !plan.kernel->is_threadblock() && may_start_early(input),
                 .needs_l1 = plan.kernel->is_threadblock()},
                stream);
}

const void* threadblock_entry_of(const KernelSpec& kernel) {
  using enum Unit;
  constexpr const void* (*kEntries[])(int) = {
      threadblock_entry<kSm75Mma>,      threadblock_entry<kSm75Wmma>,
      threadblock_entry<kSm75Simt>,     threadblock_entry<kSm80Mma16>,
      threadblock_entry<kSm80MmaOther>, threadblock_entry<kSm80Mixed>};
  return kEntries[static_cast<int>(unit_of(kernel.threadblock))](kernel.instance);
}

// `input` says where a and b are, and `output` where the epilogue puts their product.
void launch_product(const Plan& plan, const MatrixView& input, const MatrixView& output,
                    uintptr_t workspace, cudaStream_t stream) {
  const KernelSpec& kernel = *plan.kernel;
  if (kernel.is_threadblock()) {
    const ThreadblockParams params = make_threadblock_params(plan, input, output, workspace);
    return launch_tiles(plan, input, threadblock_entry_of(kernel), &params, stream);
  }
  if (kernel.tile.convolves) {
    const ConvParams params = make_conv_params(plan, input);
    return launch_tiles(plan, input, sm90_conv_entry(kernel), &params, stream);
  }
  if (kernel.tile.swaps_operands) {
    const SwappedParams params = make_swapped_params(plan, input, output, workspace);
    return launch_tiles(plan, input, sm90_k_major_entry(kernel), &params, stream);
  }
  if (kernel.tile.wants_k_major()) {
    const KMajorParams params = make_k_major_params(plan, input, output, workspace);
    return launch_tiles(plan, input, sm90_k_major_entry(kernel), &params, stream);
  }
  const bool is_f16 = kernel.dtype == DType::kF16;
  if (kernel.family == Family::kMixed) {
    const MixedParams params = make_mixed_params(plan, input, output, workspace);
    const auto entry = is_f16 ? sm90_mixed_entry<DType::kF16> : sm90_mixed_entry<DType::kBF16>;
    return launch_tiles(plan, input, entry(kernel), &params, stream);
  }
  const DenseParams params{
      .loader = make_loader_params(plan, input),
      .epilogue = make_tile_epilogue_params(output),
      .order = plan.order,
      .stages = plan.stages,
      .groups = make_grouped_order(plan, workspace),
  };
  constexpr const void* (*kEntries[2][2])(const KernelSpec&) = {
      {sm90_dense_entry<DType::kBF16, false>, sm90_dense_entry<DType::kF16, false>},
      {sm90_dense_entry<DType::kBF16, true>, sm90_dense_entry<DType::kF16, true>}};
  launch_tiles(plan, input, kEntries[kernel.is_grouped][is_f16](kernel), &params, stream);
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
  const Plan plan = exact_plan(all_kernels(), view, current_device());
  ThreadblockParams params = make_threadblock_params(plan, view, view, 0);
  params.chosen = flags;
  launch_tiles(plan, view, threadblock_entry_of(*plan.kernel), &params, stream);
}

}  // namespace

void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, cudaStream_t stream) {
  if (plan.kernel->family == Family::kReference) return launch_reference(view, stream);
  if (plan.kernel->family == Family::kDirect) return launch_direct(plan, view, stream);

  const MatrixView input = launch_copies(plan, view, workspace, stream);
  if (view.is_grouped()) launch_group_table(plan, view, workspace, stream);
  if (plan.order.split.uses_workspace()) {
    const MatrixView partials =
        partial_sums(view, plan.order.split, workspace + plan.workspace.partials_offset());
    launch_product(plan, input, partials, workspace, stream);
    launch_slice_sum(plan, partials, view, stream);
  } else {
    launch_product(plan, input, view, workspace, stream);
  }
  if (plan.kernel->tile.splits_f32())
    launch_exact_tiles(view, make_split_params(plan, view, workspace).flags, stream);
}

}  // namespace jaxgemm
