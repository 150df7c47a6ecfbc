#include "runtime/params_builder.h"

#include "passes/panel_layout.h"
#include "problem/alignment.h"
#include "runtime/tensor_map.h"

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

OperandParams make_operand(const Plan& plan, const MatrixView& view, Role role, uint32_t box_rows) {
  const KernelSpec& kernel = *plan.kernel;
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
  if (kernel.tile.wants_k_major() && !operand.is_k_major) {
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

AddendParams make_addend(const MatrixView& view, Role role) {
  const bool in_vectors =
      view.n.stride[role] == 1 && alignment_class(view, role, view.n) == kVectorBytes;
  return {view.tensors[role], view.m.stride[role], view.n.stride[role], outer_strides(view, role),
          in_vectors};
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

OuterStrides outer_strides(const MatrixView& view, Role role, int unit) {
  const OuterAxes outer = view.outer_axes();
  return {
      {outer[0].stride[role] * unit, outer[1].stride[role] * unit, outer[2].stride[role] * unit}};
}

OuterIndexer make_indexer(const MatrixView& view) {
  const OuterAxes outer = view.outer_axes();
  return {FastDivmod(outer[0].size), FastDivmod(outer[1].size), Layer::of(view)};
}

Rows make_rows(const MatrixView& view, Role role, const Axis& inner, const Axis& rows) {
  const int element = bytes_of(view.tensors[role].dtype);
  return {view.tensors[role].address, rows.stride[role] * element,
          outer_strides(view, role, element), static_cast<uint32_t>(rows.size),
          static_cast<uint32_t>(inner.size)};
}

EpilogueParams make_epilogue_params(const MatrixView& view) {
  const TwinnedTensor& d = view.tensors[kD];
  return {
      .d = make_rows(view, kD, view.n, view.m),
      .d_type = d.dtype,
      .activation = view.activation,
      .gated = view.gated,
      .saves = d.twins.count > 0,
      .only_saves = view.only_saves,
      .only_scales = view.only_scales(),
      .d_alignment = alignment_class(view, kD, view.n),
      .outer = make_indexer(view),
      .alpha = Coefficient::of(view, kAlpha),
      .beta = Coefficient::of(view, kBeta),
      .alpha_outer = outer_strides(view, kAlpha),
      .beta_outer = outer_strides(view, kBeta),
      .c = make_addend(view, kC),
      .bias = make_addend(view, kBias),
      .output_offsets = {0, d.distance_to(1), d.distance_to(2)},
  };
}

TileEpilogueParams make_tile_epilogue_params(const MatrixView& view) {
  TileEpilogueParams params{make_epilogue_params(view), {}};
  if (params.d_alignment == kVectorBytes) {
    make_tensor_maps(params.maps, view.tensors[kD], kD, view.n, view.m, view.outer_axes(),
                     kWarpRows);
  }
  return params;
}

GroupedOrder make_grouped_order(const Plan& plan, uintptr_t workspace) {
  if (!plan.kernel->is_grouped) return {};
  return {reinterpret_cast<GroupTable*>(workspace + plan.workspace.table_offset()),
          plan.order.matrix_items};
}

LoaderParams make_loader_params(const Plan& plan, const MatrixView& view) {
  return {.a = make_operand(plan, view, kA, plan.stages.a_rows),
          .b = make_operand(plan, view, kB, plan.stages.b_rows),
          .outer = make_indexer(view),
          .inner_steps = FastDivmod(view.inner_steps()),
          .gated = view.gated};
}

}  // namespace jaxgemm
