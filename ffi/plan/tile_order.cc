#include "plan/tile_order.h"

#include <algorithm>

namespace jaxgemm {
namespace {

// Rows or columns across a band. A wave of 132 tiles of 128 x 256 is then about square.
constexpr int kBandElements = 2048;

int64_t resident_clusters(const TileGrid& grid, int sm_count) {
  return std::max(1, sm_count / grid.cluster.size());
}

}  // namespace

Banding choose_banding(const TileGrid& grid, int) {
  // Every band streams the whole of the other operand, so bands divide the shorter side.
  const bool of_rows = grid.m <= grid.n;
  const int span = of_rows ? grid.tile.m * grid.cluster.m : grid.tile.n * grid.cluster.n;
  const int64_t across = of_rows ? grid.cluster_rows() : grid.cluster_columns();
  const int64_t bands = std::max<int64_t>(1, (across * span + kBandElements / 2) / kBandElements);
  return {of_rows, static_cast<int>(ceil_div(across, bands))};
}

int choose_tail_pieces(const TileGrid& grid, int sm_count) {
  const int64_t clusters = resident_clusters(grid, sm_count);
  const int64_t tail = grid.cluster_tiles() % clusters;
  const int panels = grid.tile.b_panels();
  for (int pieces = panels; pieces > 1 && tail > 0; --pieces) {
    if (panels % pieces == 0 && tail * pieces <= clusters) return pieces;
  }
  return 1;
}

TileOrder make_tile_order(const TileGrid& grid, int sm_count, Banding banding, int tail_pieces) {
  const int64_t clusters = resident_clusters(grid, sm_count);
  const int64_t tail = grid.cluster_tiles() % clusters;
  const int64_t across = banding.of_rows ? grid.cluster_rows() : grid.cluster_columns();
  const int64_t along = banding.of_rows ? grid.cluster_columns() : grid.cluster_rows();
  const int64_t width = std::min<int64_t>(banding.width, across);

  TileOrder order;
  order.n = grid.n;
  order.tile_m = grid.tile.m;
  order.tile_n = grid.tile.n;
  order.cluster = grid.cluster;
  order.whole_items = grid.cluster_tiles() - tail;
  order.items = order.whole_items + tail * tail_pieces;
  order.clusters = std::min<int64_t>(clusters, order.items);
  order.pieces = FastDivmod(tail_pieces);
  order.piece_n = grid.tile.n / tail_pieces;
  order.matrix_items = FastDivmod(across * along);
  order.bands_of_rows = banding.of_rows;
  order.band_length = along;
  order.full_bands = across / width;
  order.band_items = FastDivmod(width * along);
  order.band_width = FastDivmod(width);
  order.last_band_width = FastDivmod(std::max<int64_t>(1, across % width));
  return order;
}

}  // namespace jaxgemm
