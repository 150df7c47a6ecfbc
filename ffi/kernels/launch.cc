#include "kernels/launch.h"

#include "kernels/mixed_params_builder.h"
#include "kernels/params_builder.h"
#include "kernels/sm90_dense.h"
#include "kernels/sm90_mixed.h"
#include "kernels/threadblock.h"
#include "kernels/threadblock_params_builder.h"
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
                    cudaStream_t stream) {
  const KernelSpec& kernel = *plan.kernel;
  if (kernel.is_threadblock()) {
    const ThreadblockParams params = make_threadblock_params(plan, input, output);
    return launch_tiles(plan, input, threadblock_entry_of(kernel), &params, stream);
  }
  const bool is_f16 = kernel.dtype == DType::kF16;
  if (kernel.family == Family::kMixed) {
    const MixedParams params = make_mixed_params(plan, input, output);
    const auto entry = is_f16 ? sm90_mixed_entry<DType::kF16> : sm90_mixed_entry<DType::kBF16>;
    return launch_tiles(plan, input, entry(kernel), &params, stream);
  }
  const DenseParams params{
      .loader = make_loader_params(plan, input),
      .epilogue = make_tile_epilogue_params(output),
      .order = plan.order,
      .stages = plan.stages,
  };
  const auto entry = is_f16 ? sm90_dense_entry<DType::kF16> : sm90_dense_entry<DType::kBF16>;
  launch_tiles(plan, input, entry(kernel), &params, stream);
}

}  // namespace

void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, cudaStream_t stream) {
  if (plan.kernel->family == Family::kReference) return launch_reference(view, stream);
  if (plan.kernel->family == Family::kDirect) return launch_direct(plan, view, stream);

  MatrixView input = view;
  for (Role role : {kA, kB}) {
    if (plan.workspace.padded_bytes[role] == 0) continue;
    input = with_padded_operand(input, *plan.kernel, role, workspace + plan.workspace.offset(role));
  }
  if (plan.workspace.partials_offset() > 0) launch_padding(*plan.kernel, view, input, stream);

  if (!plan.order.split.uses_workspace()) {
    return launch_product(plan, input, view, stream);
  }
  const MatrixView partials =
      partial_sums(view, plan.order.split, workspace + plan.workspace.partials_offset());
  launch_product(plan, input, partials, stream);
  launch_slice_sum(plan, partials, view, stream);
}

}  // namespace jaxgemm
