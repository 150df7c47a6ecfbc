#include "codes/params.h"

namespace jaxgemm {
namespace {

uint32_t log2_of(uint32_t power) { return std::countr_zero(power); }

ScaleSource make_source(const MatrixView& view, Role role, const Axis& fine, const Axis& coarse) {
  const TwinnedTensor& tensor = view.tensors[role];
  return {tensor, log2_of(bytes_of(tensor.dtype)), fine.stride[role], coarse.stride[role],
          outer_strides(view, role)};
}

bool lies_in_quads(const ScaleSource& source) {
  int64_t offsets = source.tensor.address_bits() >> source.element_shift | source.coarse_stride;
  for (int64_t stride : source.outer.stride) offsets |= stride;
  return !source.tensor.present || (source.fine_stride == 1 && offsets % 4 == 0);
}

}  // namespace

OuterMask mask_of(const MatrixView& view, Role role) {
  OuterMask mask{};
  for (int i = 0; i < kOuterAxes; ++i) mask.bits |= (view.outer_axes()[i].stride[role] != 0) << i;
  return mask;
}

BitRows make_bit_rows(const MatrixView& view, Role role) {
  const TwinnedTensor& tensor = view.tensors[role];
  const bool is_k_major = view.major(role) == Major::kK;
  const Axis &inner = is_k_major ? view.k : view.free_axis(role),
             &rows = is_k_major ? view.free_axis(role) : view.k;
  const int bits = tensor.element_bits();
  return {{tensor.address * 8, (tensor.address + tensor.distance_to(1)) * 8},
          rows.stride[role] * bits,
          inner.size * bits,
          outer_strides(view, role, bits),
          static_cast<uint32_t>(rows.length(role, tensor)),
          static_cast<uint32_t>(std::max(bits, 8))};
}

TableParams make_table(const MixedView& mixed) {
  const Axis &fine = mixed.form.table_along_k ? mixed.k : mixed.rows, &coarse = mixed.coarse_axis();
  const int line_quads = mixed.line_entries() / 2;
  TableParams table{
      .scale = mixed.scales_the_sum ? ScaleSource{} : make_source(mixed.view, kScale, fine, coarse),
      .zero = make_source(mixed.view, kZero, fine, coarse),
      .fine_block = FastDivmod(fine.block),
      .fine_size = static_cast<uint32_t>(fine.size),
      .coarse_size = static_cast<uint32_t>(coarse.size),
      .in_vectors = fine.block == 1 && fine.size % 4 == 0,
      .line_shift = log2_of(line_quads),
      .quads = static_cast<uint32_t>(mixed.table_lines() * line_quads),
  };
  table.in_vectors &= lies_in_quads(table.scale) && lies_in_quads(table.zero);
  return table;
}

ScaleBox make_scale_box(const MixedView& mixed, Role role) {
  // Ones of the wide type stand in for absent scales.
  if (!mixed.stages(role)) return {0, mixed.wide_type, {}};
  return {static_cast<uint16_t>(mixed.box_bytes(role)), mixed.view.tensors[role].dtype,
          mask_of(mixed.view, role)};
}

SumScale make_sum_scale(const MixedView& mixed) {
  if (!mixed.scales_the_sum) return {};
  return {make_source(mixed.view, kScale, mixed.rows, mixed.k), FastDivmod(mixed.rows.block),
          static_cast<uint32_t>(mixed.rows.size - 1)};
}

}  // namespace jaxgemm
