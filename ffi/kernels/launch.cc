#include "kernels/launch.h"

#include "kernels/params_builder.h"
#include "kernels/sm90_dense.h"
#include "runtime/launch_kernel.h"

namespace jaxgemm {
namespace {

// `input` says where a and b are, and `output` where the epilogue puts their product.
void launch_dense(const Plan& plan, const MatrixView& input, const MatrixView& output,
                  cudaStream_t stream) {
  const KernelSpec& kernel = *plan.kernel;
  const DenseParams params{
      .loader = make_loader_params(plan, input),
      .epilogue = {make_epilogue_params(output), make_result_map(output)},
      .order = plan.order,
      .stages = plan.stages,
  };
  const void* entry = kernel.dtype == DType::kF16 ? sm90_dense_entry<DType::kF16>(kernel)
                                                  : sm90_dense_entry<DType::kBF16>(kernel);
  launch_kernel(entry, &params,
                {.blocks = static_cast<int>(plan.order.clusters * plan.order.cluster_blocks),
                 .threads = kernel.tile.threads(),
                 .cluster_blocks = static_cast<int>(plan.order.cluster_blocks),
                 .shared_bytes = static_cast<int>(plan.stages.shared_bytes),
                 .starts_early = true},
                stream);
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

  if (plan.order.split.reduction != Reduction::kWorkspace) {
    return launch_dense(plan, input, view, stream);
  }
  const MatrixView partials =
      partial_sums(view, plan.order.split, workspace + plan.workspace.partials_offset());
  launch_dense(plan, input, partials, stream);
  launch_slice_sum(partials, view, stream);
}

}  // namespace jaxgemm
