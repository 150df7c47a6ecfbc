#include "sm90/k_major/params_builder.h"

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
  return {make_scale(view, kA), make_scale(view, kB),
          FastDivmod(ceil_div<int64_t>(std::min(view.k.block, view.k.size), view.step_k()))};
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
TileEpilogueParams make_last_epilogue(const MatrixView& view) {
  TileEpilogueParams params(view);
  if (params.d_type != DType::kI32) return params;
  params.d_type = DType::kF32;
  params.level = EpilogueLevel::kBare;
  params.alpha = {};
  return params;
}

ScaleUse scale_use(const MatrixView& view) {
  if (!has_operand_scales(view.tensors)) return ScaleUse::kNone;
  if (!view.has_block_scales()) return ScaleUse::kOnTheSum;
  return scales_each_column(view) ? ScaleUse::kForEachColumn : ScaleUse::kForEachPanel;
}

KMajorForm make_form(const KernelSpec& kernel, const MatrixView& view) {
  return {TypePair::of(view.tensors[kA].dtype, view.tensors[kB].dtype),
          2 * static_cast<int>(view.major(kA)) + static_cast<int>(view.major(kB)),
          kernel.realigns(view, kA), scale_use(view)};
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
  return {{make_loader_params(plan, input), make_last_epilogue(output), plan.order, plan.stages,
           plan.groups(workspace)},
          make_form(*plan.kernel, input),
          make_scales(input),
          make_split_params(plan, input, workspace),
          EpilogueParams(output)};
}

SwappedParams make_swapped_params(const Plan& plan, const MatrixView& input,
                                  const MatrixView& output, uintptr_t workspace) {
  return {make_k_major_params(plan, input, output, workspace), {output, true}};
}

}  // namespace jaxgemm
