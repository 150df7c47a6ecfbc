#include "kernels/k_major_params_builder.h"

#include "kernels/params_builder.h"

namespace jaxgemm {
namespace {

OperandScale make_scale(const MatrixView& view, Role operand) {
  const Role role = scale_of(operand);
  const Axis& free = view.free_axis(operand);
  const int bytes = bytes_of(view.tensors[role].dtype);
  return {view.tensors[role],
          free.stride[role] * bytes,
          view.k.stride[role] * bytes,
          outer_strides(view, role, bytes),
          FastDivmod(std::min(free.block, free.size)),
          static_cast<uint32_t>(free.size - 1)};
}

ScaleParams make_scales(const MatrixView& view) {
  using enum ScaleUse;
  const ScaleUse use = !has_operand_scales(view.tensors) ? kNone
                       : !view.has_block_scales()        ? kOnTheSum
                       : scales_each_column(view)        ? kForEachColumn
                                                         : kForEachPanel;
  return {make_scale(view, kA), make_scale(view, kB),
          FastDivmod(ceil_div<int64_t>(std::min(view.k.block, view.k.size), view.step_k())), use};
}

LineNotes make_notes(const MatrixView& view, Role role, uintptr_t address) {
  LineNotes notes{
      reinterpret_cast<LineNote*>(address), {}, static_cast<uint32_t>(view.free_axis(role).size)};
  int64_t stride = notes.count;
  for (size_t i = 0; i < view.batch.size(); ++i) {
    if (view.batch[i].stride[role] == 0) continue;
    notes.outer.stride[i] = stride;
    stride *= view.batch[i].size;
  }
  return notes;
}

// An int32 result is finished before the epilogue, which must store its bits as they are.
MatrixView without_arithmetic(MatrixView view) {
  if (view.tensors[kD].dtype != DType::kI32) return view;
  view.tensors[kD].dtype = DType::kF32;
  for (Role role : {kC, kBias, kAlpha, kBeta}) view.tensors[role] = {};
  view.alpha = 1;
  view.activation = Activation::kNone;
  return view;
}

}  // namespace

SplitParams make_split_params(const Plan& plan, const MatrixView& view, uintptr_t workspace) {
  if (!plan.kernel->tile.splits_f32()) return {};
  const auto tiles = [](const Axis& axis) { return ceil_div<uint32_t>(axis.size, kExactTile); };
  return {make_notes(view, kA, workspace + plan.workspace.notes_offset(kA)),
          make_notes(view, kB, workspace + plan.workspace.notes_offset(kB)),
          {reinterpret_cast<uint32_t*>(workspace + plan.workspace.flags_offset()), tiles(view.m),
           tiles(view.n)}};
}

KMajorParams make_k_major_params(const Plan& plan, const MatrixView& input,
                                 const MatrixView& output, uintptr_t workspace) {
  return {{make_loader_params(plan, input), make_tile_epilogue_params(without_arithmetic(output)),
           plan.order, plan.stages},
          TypePair::of(input.tensors[kA].dtype, input.tensors[kB].dtype),
          make_scales(input),
          make_split_params(plan, input, workspace),
          make_epilogue_params(output)};
}

}  // namespace jaxgemm
