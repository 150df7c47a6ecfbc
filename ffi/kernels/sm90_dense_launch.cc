#include <algorithm>

#include "blocks/params.h"
#include "kernels/launch.h"
#include "kernels/sm90_dense.h"
#include "runtime/launch_kernel.h"
#include "runtime/tensor_map.h"

namespace jaxgemm {
namespace {

// Long enough for c to arrive from memory, and short enough for it to stay in L2.
constexpr uint32_t kAddendLeadSteps = 12;

uint32_t mainloop_steps(const MatrixView& view) {
  return extent(view.outer_k) * ceil_div<int64_t>(view.k.size, kTileK);
}

OuterAxes outer_axes(const MatrixView& view) {
  OuterAxes outer;
  std::ranges::copy(view.batch, outer.begin());
  if (!view.outer_k.empty()) outer.back() = view.outer_k.front();
  return outer;
}

OuterStrides strides_of(Role role, const OuterAxes& outer) {
  return {{outer[0].stride[role], outer[1].stride[role], outer[2].stride[role]}};
}

TmaOperand make_operand(const MatrixView& view, Role role, Major major, const OuterAxes& outer) {
  const Axis& free = view.free_axis(role);
  const bool k_major = major == Major::kK;
  TmaOperand operand;
  operand.map = make_tensor_map(view.tensors[role], role, k_major ? view.k : free,
                                k_major ? free : view.k, outer, kPanel);
  for (int i = 0; i < kOuterAxes; ++i) operand.outer_mask[i] = outer[i].stride[role] ? ~0u : 0;
  return operand;
}

AddendParams make_addend(const MatrixView& view, const OuterAxes& outer) {
  const Tensor& c = view.tensors[kC];
  uint64_t offsets = view.m.stride[kC];
  for (const Axis& axis : outer) offsets |= axis.stride[kC];
  const bool aligned = (c.address | offsets * bytes_of(c.dtype)) % kTmaAlignmentBytes == 0;
  const bool in_vectors = aligned && view.n.stride[kC] == 1;
  const uint32_t steps = mainloop_steps(view);
  return {c,
          view.m.stride[kC],
          view.n.stride[kC],
          strides_of(kC, outer),
          in_vectors,
          in_vectors ? steps - std::min(steps, kAddendLeadSteps) : steps};
}

EpilogueParams make_epilogue(const MatrixView& view, const OuterAxes& outer) {
  return {
      .d = make_tensor_map(view.tensors[kD], kD, view.n, view.m, outer, kWarpRows),
      .d_type = view.tensors[kD].dtype,
      .m = static_cast<uint32_t>(view.m.size),
      .n = static_cast<uint32_t>(view.n.size),
      .alpha = Coefficient::from(view.tensors[kAlpha], view.alpha),
      .beta = Coefficient::from(view.tensors[kBeta], view.beta),
      .alpha_outer = strides_of(kAlpha, outer),
      .beta_outer = strides_of(kBeta, outer),
      .c = make_addend(view, outer),
  };
}

}  // namespace

void launch_sm90_dense(const Plan& plan, const MatrixView& view, cudaStream_t stream) {
  const KernelSpec& kernel = *plan.kernel;
  const OuterAxes outer = outer_axes(view);
  const DenseParams params{
      .loader = {.a = make_operand(view, kA, kernel.a_major, outer),
                 .b = make_operand(view, kB, kernel.b_major, outer),
                 .k_tiles = static_cast<uint32_t>(ceil_div<int64_t>(view.k.size, kTileK)),
                 .outer_k = static_cast<uint32_t>(extent(view.outer_k)),
                 .steps = mainloop_steps(view)},
      .epilogue = make_epilogue(view, outer),
      .order = plan.order,
      .outer = {FastDivmod(outer[0].size), FastDivmod(outer[1].size)},
  };
  const void* entry = kernel.dtype == DType::kF16 ? sm90_dense_entry<DType::kF16>(kernel)
                                                  : sm90_dense_entry<DType::kBF16>(kernel);
  launch_kernel(entry, &params,
                {.blocks = static_cast<int>(plan.order.clusters) * kernel.cluster.size(),
                 .threads = kBlockThreads,
                 .cluster_blocks = kernel.cluster.size(),
                 .shared_bytes = kernel.tile.shared_bytes(),
                 .starts_early = true},
                stream);
}

}  // namespace jaxgemm
