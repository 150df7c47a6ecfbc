// Which tile of the result each block computes, and when.
//
// Work items are numbered, and cluster c of the persistent grid takes items c, c + clusters, ...
// An item is one tile for each block of the cluster. Items walk each matrix in bands a few
// clusters across, turning back at the end of each band, so that a wave reads few distinct rows
// and columns and the next wave finds one operand in L2. When the last wave would leave most
// SMs idle, its tiles are cut along n into narrower pieces, which keeps the order of summation.
#pragma once

#include "plan/fast_divmod.h"
#include "plan/tile_config.h"

namespace jaxgemm {

struct Tile {
  uint32_t row, column;  // of its first element; may lie past the edge when a cluster overhangs
  uint32_t batch;
  uint32_t panels;  // its width, at least 1
};

struct TileOrder {
  uint32_t n;  // columns of the result
  uint32_t tile_m, tile_n;
  ClusterShape cluster;
  uint32_t clusters;  // in the grid

  uint32_t items, whole_items;
  FastDivmod pieces;  // into which each tile after the whole ones is cut
  uint32_t piece_n;

  FastDivmod matrix_items;
  bool bands_of_rows;  // else bands of columns
  uint32_t band_length, full_bands;
  FastDivmod band_items, band_width, last_band_width;

  JAXGEMM_HOST_DEVICE Tile tile(uint32_t item, uint32_t rank) const {
    uint32_t width = tile_n, offset = 0;
    if (item >= whole_items) {
      const auto [tail_item, piece] = pieces(item - whole_items);
      item = whole_items + tail_item;
      width = piece_n;
      offset = piece * piece_n;
    }
    const auto [batch, in_matrix] = matrix_items(item);
    const auto [band, in_band] = band_items(in_matrix);
    const auto [step, lane] = band < full_bands ? band_width(in_band) : last_band_width(in_band);
    const uint32_t across = band * band_width.divisor() + lane;
    const uint32_t along = band % 2 ? band_length - 1 - step : step;

    const uint32_t tile_row = (bands_of_rows ? across : along) * cluster.m + rank_m(rank);
    const uint32_t tile_column = (bands_of_rows ? along : across) * cluster.n + rank_n(rank);
    const uint32_t column = tile_column * tile_n + offset;
    const uint32_t columns = column < n ? min_of(width, n - column) : 1;
    return {tile_row * tile_m, column, batch, ceil_div<uint32_t>(columns, kPanel)};
  }

  // A cluster is one row or one column of blocks.
  JAXGEMM_HOST_DEVICE uint32_t rank_m(uint32_t rank) const { return cluster.m > 1 ? rank : 0; }
  JAXGEMM_HOST_DEVICE uint32_t rank_n(uint32_t rank) const { return cluster.n > 1 ? rank : 0; }
};

struct TileGrid {
  int64_t m, n, batch;
  TileConfig tile;
  ClusterShape cluster;

  int64_t cluster_rows() const { return ceil_div<int64_t>(m, tile.m * cluster.m); }
  int64_t cluster_columns() const { return ceil_div<int64_t>(n, tile.n * cluster.n); }
  int64_t cluster_tiles() const { return batch * cluster_rows() * cluster_columns(); }
};

struct Banding {
  bool of_rows;
  int width;  // in clusters
};

Banding choose_banding(const TileGrid& grid, int sm_count);
// How many pieces each tile of the last wave is cut into.
int choose_tail_pieces(const TileGrid& grid, int sm_count);
TileOrder make_tile_order(const TileGrid& grid, int sm_count, Banding banding, int tail_pieces);

}  // namespace jaxgemm
