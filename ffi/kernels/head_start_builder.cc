#include "kernels/head_start_builder.h"

#include <algorithm>
#include <limits>

namespace jaxgemm {

HeadStartParams make_head_start(const Plan& plan, const MixedView& mixed) {
  constexpr int kLineBytes = 128, kStages = 2;
  const MatrixView& view = mixed.view;
  const TileOrder& order = plan.order;
  HeadStartParams params{};
  if (!mixed.config.is_skinny() || mixed.columns.size > order.tile_n || !view.batch.empty() ||
      view.bytes(mixed.narrow) > std::numeric_limits<uint32_t>::max()) {
    return params;
  }
  // Blocks count the slices of K first within a cluster, and otherwise the tiles.
  const bool slices_lead = order.split.reduction == Reduction::kCluster;
  params.blocks = FastDivmod(slices_lead ? order.cluster_blocks
                                         : ceil_div<int64_t>(mixed.rows.size, kMixedRows));
  const int64_t slice_k = int64_t{order.item_steps} * kTileK, stage_k = mixed.config.stage_k();

  const auto bytes_along = [&](Role role, Axis axis, int64_t count) {
    axis.size = count;
    return axis.length(role, view.tensors[role]) * axis.stride[role] *
           view.tensors[role].element_bits() / 8;
  };
  const auto lines = [&](Role role, int64_t tile_bytes, int64_t rows, const Axis& across,
                         int64_t repeats, int64_t repeat_bytes) {
    const int64_t slice_bytes = bytes_along(role, mixed.k, slice_k);
    const auto word = [](int64_t value) { return static_cast<uint32_t>(value); };
    return HeadStartParams::Lines{view.tensors[role].address,
                                  word(view.span_bytes(role)),
                                  word(slices_lead ? tile_bytes : slice_bytes),
                                  word(slices_lead ? slice_bytes : tile_bytes),
                                  word(across.stride[role] * view.tensors[role].element_bits() / 8),
                                  word(repeat_bytes),
                                  static_cast<uint16_t>(std::min<int64_t>(rows, kGroupThreads)),
                                  static_cast<uint16_t>(repeats)};
  };

  const Role narrow = mixed.narrow;
  params.lines[0] =
      lines(narrow, bytes_along(narrow, mixed.rows, kMixedRows),
            std::min<int64_t>(kMixedRows, plan.kernel->row_axis(view, narrow).size),
            plan.kernel->row_axis(view, narrow), kStages, bytes_along(narrow, mixed.k, stage_k));
  // All the tiles want the same wide operand, so each sends for a different part of it.
  if (view.major(mixed.wide) == Major::kK) {
    params.lines[1] = lines(mixed.wide, kLineBytes, mixed.columns.size, mixed.columns, 1, 0);
  }
  for (Role role : {kScale, kZero}) {
    if (!mixed.stages(role) || mixed.rows.stride[role] != 1 || mixed.rows.block != 1) continue;
    const int64_t tile_bytes = bytes_along(role, mixed.rows, kMixedRows);
    const int64_t groups = mixed.k.has_scales() ? ceil_div(kStages * stage_k, mixed.k.block) : 1;
    params.lines[role == kScale ? 2 : 3] =
        lines(role, tile_bytes, groups, mixed.k, tile_bytes / kLineBytes, kLineBytes);
  }
  return params;
}

}  // namespace jaxgemm
