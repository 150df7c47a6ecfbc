#include "kernels/mixed_params_builder.h"

#include <algorithm>
#include <bit>

#include "kernels/head_start_builder.h"
#include "kernels/params_builder.h"
#include "plan/mixed_view.h"
#include "runtime/tensor_map.h"

namespace jaxgemm {
namespace {

uint32_t log2_of(uint32_t power) { return std::countr_zero(power); }

// A box has `box_rows` stored rows of `pitch` bytes.
BoxParams make_box(const Plan& plan, const MatrixView& view, Role role, uint32_t box_rows,
                   int pitch) {
  const KernelSpec& kernel = *plan.kernel;
  Tensor tensor = view.tensors[role];
  Axis inner = kernel.inner_axis(view, role), rows = kernel.row_axis(view, role);
  const int bits = tensor.element_bits();
  rows.size = rows.length(role, tensor);

  BoxParams box{};
  box.cache_policy = cache_policy(plan, role);
  box.k_major = view.major(role) == Major::kK;
  box.inner_shift = bits == 4;
  box.row_shift = tensor.packed;
  box.box_rows = box_rows;
  box.pitch_shift = log2_of(pitch);
  box.first_bit = tensor.address * 8;
  box.pitch_bits = rows.stride[role] * bits;
  box.row_bits = inner.size * bits;
  box.outer_bits = outer_strides(view, role, bits);
  box.rows = rows.size;
  box.unit_bits = std::max(bits, 8);
  if (!kernel.finds_aligned(view, role)) return box;

  OuterAxes outer = view.outer_axes();
  if (bits == 4) {
    inner.size = ceil_div<int64_t>(inner.size, 2);
    rows.stride[role] /= 2;
    for (Axis& axis : outer) axis.stride[role] /= 2;
  }
  // Zeros are needed past the edge of K only, and filling them in takes time.
  const int64_t length = round_up<int64_t>(inner.size * bytes_of(tensor.dtype), kVectorBytes);
  const int row_bytes =
      box.k_major || pitch < kSwizzleBytes ? pitch : std::min<int64_t>(length, pitch);
  box.map = make_tensor_map(tensor, role, inner, rows, outer, box_rows, row_bytes, pitch);
  for (int i = 0; i < kOuterAxes; ++i) box.outer_mask[i] = outer[i].stride[role] ? ~0u : 0;
  box.fetched_bytes = box_rows * row_bytes;
  return box;
}

BoxParams make_codes(const Plan& plan, const MixedView& mixed) {
  const int inner =
      mixed.view.major(mixed.narrow) == Major::kK ? mixed.config.stage_k() : kMixedRows;
  const int pitch = mixed.form.storage == CodeStorage::kNibbles ? inner / 2 : inner;
  return make_box(plan, mixed.view, mixed.narrow, mixed.code_bytes() / pitch, pitch);
}

ScaleSource make_source(const MatrixView& view, Role role, const Axis& fine, const Axis& coarse) {
  const Tensor& tensor = view.tensors[role];
  return {tensor, log2_of(bytes_of(tensor.dtype)), fine.stride[role], coarse.stride[role],
          outer_strides(view, role)};
}

bool lies_in_quads(const ScaleSource& source) {
  int64_t offsets = source.tensor.address >> source.element_shift | source.coarse_stride;
  for (int64_t stride : source.outer.stride) offsets |= stride;
  return !source.tensor.present || (source.fine_stride == 1 && offsets % 4 == 0);
}

TableParams make_table(const MixedView& mixed) {
  const Axis &fine = mixed.form.table_along_k ? mixed.k : mixed.rows, &coarse = mixed.coarse_axis();
  const int line_quads = mixed.line_entries() / 2;
  TableParams table{
      .scale = mixed.scales_the_sum ? ScaleSource{} : make_source(mixed.view, kScale, fine, coarse),
      .zero = make_source(mixed.view, kZero, fine, coarse),
      .fine_block = FastDivmod(fine.block),
      .coarse_block = FastDivmod(coarse.block),
      .fine_size = static_cast<uint32_t>(fine.size),
      .coarse_size = static_cast<uint32_t>(coarse.size),
      .in_vectors = fine.block == 1 && fine.size % 4 == 0,
      .granule_shift =
          log2_of(mixed.granule(mixed.form.table_along_k ? kMixedRows : mixed.config.stage_k())),
      .line_shift = log2_of(line_quads),
      .quads = static_cast<uint32_t>(mixed.table_lines() * line_quads),
  };
  table.in_vectors &= lies_in_quads(table.scale) && lies_in_quads(table.zero);
  return table;
}

ScaleBoxParams make_scale_box(const MixedView& mixed, Role role) {
  ScaleBoxParams box{};
  box.type = mixed.wide_type;  // of the ones that stand in for absent scales
  if (mixed.config.widening != Widening::kPacked || !mixed.stages(role)) return box;
  const Tensor& tensor = mixed.view.tensors[role];
  const OuterAxes outer = mixed.view.outer_axes();
  Axis lines = mixed.k;
  lines.size = lines.length(role, tensor);
  box.map = make_tensor_map(tensor, role, mixed.rows, lines, outer, mixed.table_lines(),
                            kMixedRows * bytes_of(tensor.dtype), kUnswizzled);
  for (int i = 0; i < kOuterAxes; ++i) box.outer_mask[i] = outer[i].stride[role] ? ~0u : 0;
  box.line_mask = lines.stride[role] ? ~0u : 0;
  box.bytes = mixed.box_bytes(role);
  box.type = tensor.dtype;
  return box;
}

// Fetching takes turns from the consumer warps, so a skinny tile does it in as few boxes as it can.
void deepen_boxes(MixedLoaderParams& loader, const Plan& plan, const MixedView& mixed) {
  const MatrixView& view = mixed.view;
  if (!mixed.config.is_skinny() || loader.wide.is_copied() || !loader.wide.k_major ||
      mixed.k.size % kTileK != 0 || view.batch.size() == kOuterAxes)
    return;
  Axis step = mixed.k;
  step.size = kTileK;
  OuterAxes outer = view.outer_axes();
  outer.back().size = mixed.k.size / kTileK;
  outer.back().stride[mixed.wide] = kTileK;
  const int rows = plan.kernel->tile_n, steps = mixed.config.stage_steps;
  loader.wide.map = make_tensor_map(view.tensors[mixed.wide], mixed.wide, step, mixed.columns,
                                    outer, rows, kSwizzleBytes, kSwizzleBytes, steps);
  loader.wide.fetched_bytes = rows * kSwizzleBytes;
  loader.has_deep_boxes = true;
}

MixedLoaderParams make_loader(const Plan& plan, const MixedView& mixed) {
  MixedLoaderParams loader{
      .codes = make_codes(plan, mixed),
      .wide = make_box(plan, mixed.view, mixed.wide, plan.stages.b_rows, kSwizzleBytes),
      .scales = make_scale_box(mixed, kScale),
      .zeros = make_scale_box(mixed, kZero),
      .table = make_table(mixed),
      .outer = make_indexer(mixed.view),
      .has_deep_boxes = false,
      .step_bytes = (plan.stages.extra_offset - plan.stages.b_offset) / mixed.config.stage_steps,
      .k = static_cast<uint32_t>(mixed.k.size),
      .code_type = mixed.code_type,
      .form = mixed.form,
      .form_index = static_cast<uint8_t>(mixed.form_index()),
      .stages_by_hand = false,
  };
  deepen_boxes(loader, plan, mixed);
  loader.stages_by_hand =
      mixed.config.widening == Widening::kAny &&
      (loader.table.quads > 0 || loader.codes.is_copied() || loader.wide.is_copied());
  return loader;
}

}  // namespace

MixedParams make_mixed_params(const Plan& plan, const MatrixView& input, const MatrixView& output) {
  const MixedView mixed(input, plan.kernel->mixed);
  return {
      .head_start = make_head_start(plan, mixed),
      .loader = make_loader(plan, mixed),
      .epilogue = {make_epilogue_params(output), mixed.narrow == kB,
                   mixed.scales_the_sum ? make_source(input, kScale, mixed.rows, mixed.k)
                                        : ScaleSource{},
                   make_indexer(input), FastDivmod(mixed.rows.block)},
      .order = plan.order,
      .stages = plan.stages,
  };
}

}  // namespace jaxgemm
