#include "sm90/stage_layout.h"

#include <algorithm>

#include "codes/mixed_view.h"

namespace jaxgemm {
namespace {

// Consumers free a stage only once the next is full.
constexpr int kMinStages = 2;
constexpr int kSwizzleRows = 8;

// The part of a tile that lies inside the result, and how a cluster divides it.
struct SharedTile {
  int64_t rows, columns;
  int column_unit, slices;
};

void set_ring(StageLayout& layout, int stages, int fixed_bytes, const SharedTile& tile) {
  const int warps = ceil_div<int64_t>(tile.rows, kWarpRows);
  layout.units_per_owner = ceil_div<int64_t>(tile.columns, tile.column_unit * tile.slices);
  const uint32_t inbox_bytes = tile.slices > 1 ? warps * tile.slices * layout.units_per_owner *
                                                     tile.column_unit * kColumnSumBytes
                                               : 0;
  layout.stages = FastDivmod(stages);
  layout.ring_bytes = std::max(stages * layout.stage_bytes, inbox_bytes);
  layout.shared_bytes = layout.ring_bytes + fixed_bytes;
}

}  // namespace

StageLayout make_stage_layout(const KernelSpec& kernel, const MatrixView& view, int room,
                              int64_t steps, int cluster_slices) {
  const auto realigned = [&](Role role) { return kernel.realigns(view, role); };
  const auto box_rows = [&](Role role, int panels) -> uint32_t {
    if (panels > 1 || kernel.tile.convolves || kernel.loaded_major(view, role) != Major::kK ||
        realigned(role))
      return kPanel;
    return std::min<int64_t>(kPanel, round_up<int64_t>(view.free_axis(role).size, kSwizzleRows));
  };
  const int a_panels = kernel.tile.a_panels();
  const int b_panels = ceil_div<int64_t>(
      std::min<int64_t>(kernel.tile_n, kernel.sum_columns(view, view.n.size)), kPanel);
  const bool spills = kernel.tile.loader == Loader::kRealigning && (realigned(kA) || realigned(kB));

  StageLayout layout;
  layout.a_rows = box_rows(kA, a_panels);
  layout.b_rows = box_rows(kB, b_panels);
  layout.b_offset = a_panels * layout.a_rows * kSwizzleBytes;
  // What is read past a short box must be shared memory, and a swapped tile has no slots after it.
  const int b_room = kernel.tile.swaps_operands ? kPanel : layout.b_rows;
  layout.extra_offset = layout.b_offset + b_panels * b_room * kSwizzleBytes;
  layout.stage_bytes = layout.extra_offset + (spills ? (a_panels + b_panels) * kSpillBytes : 0);

  // The padding keeps the tables of four steps off each other's banks.
  if (view.has_block_scales() && scales_each_column(view) && !kernel.tile.swaps_operands)
    layout.table_bytes = kernel.tile_n * sizeof(float) + kSwizzleBytes / 4;
  const int tables_bytes = 2 * layout.table_bytes;  // of a stage

  const int64_t useful = std::clamp<int64_t>(steps, kMinStages, kMaxStages);
  const int fixed_bytes = kernel.tile.staging_bytes() + kBarrierBytes;
  const int stages =
      std::min<int64_t>(useful, (room - fixed_bytes) / (layout.stage_bytes + tables_bytes));
  SharedTile tile{std::min<int64_t>(kernel.tile.m, view.m.size),
                  std::min<int64_t>(kernel.tile_n, view.n.size), kColumnUnit, cluster_slices};
  if (kernel.tile.swaps_operands)
    tile = {tile.columns, tile.rows, kSwappedSums.column_unit(), cluster_slices};
  set_ring(layout, stages, fixed_bytes + stages * tables_bytes, tile);
  return layout;
}

StageLayout make_mixed_stage_layout(const KernelSpec& kernel, const MatrixView& view, int room,
                                    int64_t steps, int cluster_slices) {
  const MixedView mixed(view, kernel.mixed);
  const MixedConfig& config = kernel.mixed;
  const int64_t columns = std::min<int64_t>(kernel.tile_n, mixed.columns.size);
  const bool k_major = view.major(mixed.wide) == Major::kK;
  // wgmma reads a skinny tile's whole width, however few rows are fetched.
  const int step_rows =
      k_major && config.is_skinny() ? kernel.tile_n : round_up<int>(columns, kPanel);
  const int table_bytes = mixed.table_bytes();

  StageLayout layout{};
  layout.b_rows = k_major ? std::min<int>(columns, kPanel) : kPanel;
  layout.b_offset = mixed.code_bytes();
  layout.extra_offset = layout.b_offset + config.stage_steps * step_rows * kSwizzleBytes;
  layout.stage_bytes = layout.extra_offset + round_up(table_bytes, kSwizzleRows * kSwizzleBytes);
  const int fixed_bytes =
      kBarrierBytes + (config.teams() - 1) * kTeamWarps * kernel.tile_n * kColumnSumBytes;
  const int most = std::min<int64_t>(
      {config.stages_of(steps), kMaxStages, (room - fixed_bytes) / layout.stage_bytes});
  set_ring(layout, config.usable_stages(most), fixed_bytes,
           {std::min<int64_t>(kMixedRows, mixed.rows.size), columns, config.column_unit(),
            cluster_slices});
  return layout;
}

ThreadblockMemory make_threadblock_memory(const KernelSpec& kernel, const MatrixView& view,
                                          int room, bool keeps_running_sums) {
  const ThreadblockConfig& config = kernel.threadblock;
  const int table_bytes =
      config.widens_in_registers() ? MixedView(view, kernel.mixed).table_bytes() : 0;
  const int stage_bytes = config.scales_offset() + table_bytes;
  const int sum_bytes = keeps_running_sums ? config.tile.m * config.tile.n * sizeof(float) : 0;
  ThreadblockMemory memory;
  memory.stages = std::clamp((room - sum_bytes) / stage_bytes, kMinStages, config.most_stages());
  memory.stage_bytes = stage_bytes;
  memory.running_sums = std::max<int>(memory.stages * stage_bytes,
                                      config.warps() * config.warp_slices() * config.slab_bytes());
  memory.bytes = memory.running_sums + sum_bytes;
  return memory;
}

}  // namespace jaxgemm
