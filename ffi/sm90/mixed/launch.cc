#include "sm90/mixed/family.h"
#include "sm90/mixed/params.h"

namespace jaxgemm {
namespace {

// Describes a or b, in boxes of `box_rows` stored rows of `pitch` bytes.
void set_operand(Box& box, BitRows& bit_rows, std::span<CUtensorMap> maps, const Plan& plan,
                 const MatrixView& view, Role role, int box_rows, int pitch) {
  const KernelSpec& kernel = *plan.kernel;
  const TwinnedTensor& tensor = view.tensors[role];
  Axis inner = kernel.inner_axis(view, role), rows = kernel.row_axis(view, role);
  const int bits = tensor.element_bits();
  rows.size = rows.length(role, tensor);

  box.cache_policy = cache_policy(plan, role);
  box.outer = mask_of(view, role);
  box.k_major = view.major(role) == Major::kK;
  box.inner_shift = bits == 4;
  box.row_shift = tensor.packed;
  box.rows = box_rows;
  box.pitch_shift = std::countr_zero<uint32_t>(pitch);
  bit_rows = make_bit_rows(view, role);
  if (!kernel.finds_aligned(view, role)) return;

  OuterAxes outer = view.outer_axes();
  if (bits == 4) {
    inner.size = ceil_div<int64_t>(inner.size, 2);
    rows.stride[role] /= 2;
    for (Axis& axis : outer) axis.stride[role] /= 2;
  }
  const int row_bytes = box_row_bytes(view.major(role), inner.size * bytes_of(tensor.dtype), pitch);
  make_tensor_maps(maps, tensor, role, inner, rows, outer, box_rows, row_bytes, pitch);
  box.fetched_bytes = box_rows * row_bytes;
}

void set_scale_box(ScaleBox& box, std::span<CUtensorMap> maps, const MixedView& mixed, Role role) {
  box = make_scale_box(mixed, role);
  if (!mixed.stages(role)) return;
  const TwinnedTensor& tensor = mixed.view.tensors[role];
  Axis lines = mixed.k;
  lines.size = lines.length(role, tensor);
  make_tensor_maps(maps, tensor, role, mixed.rows, lines, mixed.view.outer_axes(),
                   mixed.table_lines(), kMixedRows * bytes_of(tensor.dtype), kUnswizzled);
}

MixedLoaderParams make_loader(const Plan& plan, const MixedView& mixed) {
  MixedLoaderParams loader{};
  loader.coarse_block = FastDivmod(mixed.coarse_block());
  loader.step_bytes = (plan.stages.extra_offset - plan.stages.b_offset) / mixed.config.stage_steps;
  loader.k = mixed.k.size;
  loader.granule_shift = mixed.granule_shift();
  loader.code_type = mixed.code_type;
  loader.form = mixed.form;
  loader.form_index = mixed.form_index();
  loader.outer = make_indexer(mixed.view);
  const int inner = mixed.form.k_major ? mixed.config.stage_k() : kMixedRows;
  const int pitch = mixed.form.storage == CodeStorage::kNibbles ? inner / 2 : inner;
  set_operand(loader.codes, loader.code_rows, loader.code_maps, plan, mixed.view, mixed.narrow,
              mixed.code_bytes() / pitch, pitch);
  set_operand(loader.wide, loader.wide_rows, {&loader.wide_map, 1}, plan, mixed.view, mixed.wide,
              plan.stages.b_rows, kSwizzleBytes);
  if (mixed.config.widening == Widening::kPacked) {
    set_scale_box(loader.scales, loader.scale_maps, mixed, kScale);
    set_scale_box(loader.zeros, loader.zero_maps, mixed, kZero);
  } else {
    loader.table = make_table(mixed);
    loader.stages_by_hand =
        loader.table.quads > 0 || loader.codes.is_copied() || loader.wide.is_copied();
  }
  return loader;
}

}  // namespace

void MixedKernel::launch(const Launch& launch) const {
  const Plan& plan = launch.plan;
  const MatrixView& input = launch.input;
  const MixedView mixed(input, config);
  const MixedParams params{
      .stages = plan.stages,
      .order = {input.gated, input.is_grouped(), plan.order,
                plan.order.split.reduction == Reduction::kStream
                    ? StreamOrder(mixed.rows.size, plan.order.split)
                    : StreamOrder{},
                launch.groups()},
      .loader = make_loader(plan, mixed),
      .sum_scale = make_sum_scale(mixed),
      .epilogue = EpilogueParams(launch.output, mixed.narrow == kB),
  };
  start(launch, &params, config.threads());
}

}  // namespace jaxgemm
