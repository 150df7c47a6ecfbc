#include "portable/family.h"
#include "portable/params.h"
#include "runtime/gpu.h"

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

CodeParams make_codes(const MixedView& mixed) {
  return {
      .lines = make_bit_rows(mixed.view, mixed.narrow),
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

void ThreadblockKernel::launch(const Launch& launch) const {
  const MatrixView& input = launch.input;
  const StageLayout& ring = launch.plan.stages;
  const Role rows = row_operand(input);
  const ThreadblockParams params{
      .order = launch.plan.order,
      .memory = {ring.stages.divisor(), ring.stage_bytes, ring.ring_bytes, ring.shared_bytes},
      .outer = make_indexer(input),
      .k = FlatK(input, depth),
      .rows = make_lines(*this, input, rows),
      .columns = make_lines(*this, input, other_operand(rows)),
      .epilogue = EpilogueParams(launch.output, rows == kB),
      .codes = takes_codes() ? make_codes({input, config.mixed()}) : CodeParams{},
      .chosen = launch.chosen_tiles ? TileFlags::of(input, launch.chosen_tiles) : TileFlags{},
      .ragged = input.grouping.ragged,
      .groups = launch.groups(),
  };
  launch_kernel(entry, &params,
                {.blocks = params.order.clusters,
                 .threads = config.threads(),
                 .shared_bytes = launch.plan.shared_bytes(),
                 .needs_l1 = true},
                launch.stream);
}

}  // namespace jaxgemm
