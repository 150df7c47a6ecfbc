#include "schedule/tile_order.h"

namespace jaxgemm {
namespace {

void set_bands(TileOrder& order, const TileGrid& grid) {
  // Every band streams the whole of the other operand, so bands divide the shorter side.
  const bool of_rows = grid.m <= grid.n && !grid.follows_rows;
  const int span = of_rows ? grid.tile_m * grid.multicast.m : grid.tile_n * grid.multicast.n;
  const int64_t across = of_rows ? grid.cluster_rows() : grid.cluster_columns();
  const int64_t along = of_rows ? grid.cluster_columns() : grid.cluster_rows();
  const int64_t bands = grid.follows_rows ? 1 : band_count(across * span);
  const int64_t width = ceil_div(across, bands);
  order.matrix_items = FastDivmod(across * along);
  order.bands_of_rows = of_rows;
  order.band_length = along;
  order.full_bands = across / width;
  order.band_items = FastDivmod(width * along);
  order.band_width = FastDivmod(width);
  order.last_band_width = FastDivmod(std::max<int64_t>(1, across % width));
  order.is_one_band = width == across && grid.batch == 1 && order.pieces.divisor() == 1;
}

// None, unless that ends sooner than if every cluster took every kind of slice.
int64_t count_lone_items(const TileGrid& grid, const KSplit& split, int64_t clusters) {
  const int64_t tiles = grid.cluster_tiles(), lone = tiles * (split.slices() - 1);
  if (!grid.may_stream || split.reduction != Reduction::kWorkspace || lone >= clusters ||
      lone + tiles <= clusters)
    return 0;
  return (ceil_div(tiles, clusters - lone) - 1) * split.last_steps() < split.slice_steps ? lone : 0;
}

void set_items(TileOrder& order, const TileGrid& grid, int64_t tiles, int64_t clusters) {
  const int64_t tail = tiles % clusters;
  const bool may_cut = !grid.keeps_width && order.lone_items == 0;
  const int64_t most_pieces = may_cut && tiles > clusters && tail > 0 ? clusters / tail : 1;
  const int64_t width = std::min<int64_t>(grid.tile_n, grid.n);
  // Loads come in whole panels, so a narrower piece would be no quicker.
  order.piece_n = round_up<int64_t>(ceil_div(width, most_pieces), kPanel);
  order.pieces = FastDivmod(ceil_div<int64_t>(width, order.piece_n));
  order.whole_items = tiles - tail;
  order.items = order.whole_items + tail * order.pieces.divisor();
  order.clusters = std::min<int64_t>(clusters, order.items);
}

}  // namespace

TileOrder make_tile_order(const TileGrid& grid, const KSplit& split, int blocks) {
  const bool in_cluster = split.reduction == Reduction::kCluster;
  const int64_t tiles =
      grid.cluster_tiles() * (split.reduction == Reduction::kWorkspace ? split.slices() : 1);
  TileOrder order;
  order.n = grid.n;
  order.tile_m = grid.tile_m;
  order.tile_n = grid.tile_n;
  order.multicast = grid.multicast;
  order.cluster_blocks = in_cluster ? split.slices() : grid.multicast.size();
  order.split = split;
  order.item_steps = split.spans_blocks() ? split.slice_steps : split.steps;
  order.matrices = FastDivmod(grid.batch);
  const int64_t clusters = in_cluster ? tiles : std::max(1, blocks / grid.multicast.size());
  order.lone_items = count_lone_items(grid, split, clusters);
  set_items(order, grid, tiles, clusters);
  set_bands(order, grid);
  return order;
}

}  // namespace jaxgemm
