#include "passes/panel_layout.h"
#include "runtime/gpu.h"
#include "sm90/family.h"
#include "sm90/params.h"

namespace jaxgemm {
namespace {

// See kMappedRows.
void clip_at_groups(Axis& rows, OuterAxes& outer, Role role, int element_bytes) {
  const int64_t pitch = std::max<int64_t>(rows.stride[role], kVectorBytes / element_bytes);
  outer = {Axis{}, Axis{kMappedRows + 1}, Axis{rows.size + 1}};
  outer[1].stride[role] = kWrappingStrideBytes / element_bytes - pitch;
  outer[2].stride[role] = rows.stride[role] = pitch;
  rows.size = kMappedRows;
}

OperandParams make_operand(const WgmmaKernel& kernel, const Plan& plan, const MatrixView& view,
                           Role role, uint32_t box_rows) {
  Axis inner = kernel.inner_axis(view, role), rows = kernel.row_axis(view, role);
  OperandParams operand{};
  operand.rows = make_rows(view, role, inner, rows);
  operand.twin_distance = view.tensors[role].distance_to(1);
  operand.cache_policy = cache_policy(plan, role);
  operand.span_bytes = view.span_bytes(role);
  operand.is_k_major = kernel.major(view, role) == Major::kK;
  if (kernel.realigns(view, role)) return operand;
  int row_bytes = box_row_bytes(kernel.major(view, role), inner.size * bytes_of(kernel.dtype),
                                kSwizzleBytes),
      pitch = kSwizzleBytes;
  if (kernel.tile.reads_fragments && kernel.dtype == DType::kF32 && !operand.is_k_major) {
    box_rows = kernel.depth;
  } else if (kernel.tile.wants_k_major() && !operand.is_k_major) {
    const PanelLayout panel{static_cast<uint32_t>(kernel.tile.element_bytes()), false};
    box_rows = panel.lines();
    row_bytes = panel.line_bytes();
    pitch = panel.is_swizzled() ? row_bytes : kUnswizzled;
  }
  OuterAxes outer = view.outer_axes();
  if (kernel.tile.clips_groups() && (role == kA || kernel.tile.ragged == Ragged::kDepth)) {
    clip_at_groups(rows, outer, role, bytes_of(kernel.dtype));
    operand.rows.count = rows.size;
  }
  make_tensor_maps(operand.maps, view.tensors[role], role, inner, rows, outer, box_rows, row_bytes,
                   pitch, kernel.precision == Precision::kTf32);
  for (int i = 0; i < kOuterAxes; ++i) operand.outer_mask[i] = outer[i].stride[role] ? ~0u : 0;
  operand.box_bytes = box_rows * row_bytes;
  return operand;
}

}  // namespace

uint64_t cache_policy(const Plan& plan, Role role) {
  // As `createpolicy.fractional` encodes them.
  constexpr uint64_t kEvictNormally = uint64_t{0x1000} << 48, kEvictFirst = uint64_t{0x12F0} << 48;
  return plan.evicts_first[role] ? kEvictFirst : kEvictNormally;
}

int box_row_bytes(Major major, int64_t row_bytes, int pitch) {
  // Zeros are needed past the edge of K only, and filling them in takes time.
  if (major == Major::kK || pitch < kSwizzleBytes) return pitch;
  return std::min<int64_t>(round_up<int64_t>(row_bytes, kVectorBytes), pitch);
}

DenseParams WgmmaKernel::dense_params(const Launch& launch) const {
  const Plan& plan = launch.plan;
  const MatrixView& input = launch.input;
  return {.loader = {.a = make_operand(*this, plan, input, kA, plan.stages.a_rows),
                     .b = make_operand(*this, plan, input, kB, plan.stages.b_rows),
                     .outer = make_indexer(input),
                     .inner_steps = FastDivmod(input.inner_steps()),
                     .gated = input.gated},
          .epilogue = TileEpilogueParams(launch.output, tile.swaps_operands),
          .order = plan.order,
          .stages = plan.stages,
          .groups = launch.groups()};
}

void WgmmaKernel::start(const Launch& launch, const void* params, int threads) const {
  const TileOrder& order = launch.plan.order;
  const bool is_bare = bare_entry && epilogue_level(launch.output) == EpilogueLevel::kBare;
  launch_kernel(is_bare ? bare_entry : entry, params,
                {.blocks = order.clusters * order.cluster_blocks,
                 .threads = threads,
                 .cluster_blocks = order.cluster_blocks,
                 .shared_bytes = launch.plan.shared_bytes(),
                 .starts_early = launch.may_start_early()},
                launch.stream);
}

void WgmmaKernel::launch(const Launch& launch) const {
  const DenseParams params = dense_params(launch);
  start(launch, &params, tile.threads());
}

}  // namespace jaxgemm
