#include "portable/params_builder.h"

#include <numeric>

#include "problem/alignment.h"

namespace jaxgemm {
namespace {

LineParams make_lines(const KernelSpec& kernel, const MatrixView& view, Role role) {
  const Axis& inner = kernel.inner_axis(view, role);
  return {
      make_rows(view, role, inner, kernel.row_axis(view, role)), view.tensors[role].distance_to(1),
      kernel.load_bytes[role] == 0 ? alignment_class(view, role, inner) : kernel.load_bytes[role],
      view.major(role) == Major::kK};
}

// It divides a line too, so that no whole chunk reaches past one.
int scale_piece_bytes(const MixedView& mixed) {
  int64_t piece = kVectorBytes;
  for (Role role : {kScale, kZero}) {
    if (!mixed.stages(role)) continue;
    piece = std::gcd(piece, alignment_class(mixed.view, role, mixed.rows));
    piece = std::gcd(piece, mixed.rows.size * bytes_of(mixed.view.tensors[role].dtype));
  }
  return piece;
}

CodeParams make_codes(const KernelSpec& kernel, const MatrixView& view) {
  const MixedView mixed(view, kernel.mixed);
  return {
      .lines = make_bit_rows(view, mixed.narrow),
      .rows = static_cast<uint32_t>(mixed.rows.size),
      .table = make_table(mixed),
      .coarse_block = FastDivmod(mixed.coarse_block()),
      .scales = make_scale_box(mixed, kScale),
      .zeros = make_scale_box(mixed, kZero),
      .granule_shift = static_cast<uint8_t>(mixed.granule_shift()),
      .code_type = mixed.code_type,
      .form = mixed.form,

      .scale_piece_bytes = scale_piece_bytes(mixed),
      .sum_scale = make_sum_scale(mixed),
  };
}

}  // namespace

ThreadblockParams make_threadblock_params(const Plan& plan, const MatrixView& input,
                                          const MatrixView& output, uintptr_t workspace) {
  const KernelSpec& kernel = *plan.kernel;
  const Role rows = kernel.row_operand(input);
  return {
      .order = plan.order,
      .memory = plan.memory,
      .outer = make_indexer(input),
      .k = FlatK(input, kernel.depth()),
      .rows = make_lines(kernel, input, rows),
      .columns = make_lines(kernel, input, other_operand(rows)),

      .transposed = rows == kB,
      .epilogue = EpilogueParams(output),
      .codes = kernel.takes_codes() ? make_codes(kernel, input) : CodeParams{},
      .chosen = {},
      .ragged = input.grouping.ragged,
      .groups = plan.groups(workspace),
  };
}

}  // namespace jaxgemm
