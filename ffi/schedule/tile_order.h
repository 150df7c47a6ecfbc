// Which tile of the result each block computes, and when.
//
// An item is one tile for each block of the cluster, or one tile whose K they share. Items walk
// each matrix in bands a few clusters across, turning back at the end of each band, so that a wave
// reads few distinct rows and columns and the next wave finds one operand in L2. When the last of
// several waves would leave most SMs idle, its tiles are cut along n, which keeps the order of
// summation.
//
// Stream-K: where K is split and the last slice is short, each long slice has a cluster to itself,
// and the clusters that are left over take all the short ones. The long ones keep in step, and so
// still share their operands in L2.
#pragma once

#include <algorithm>

#include "core/fast_divmod.h"
#include "problem/grouping.h"

namespace jaxgemm {

// Split-K. Each slice of K is summed from zero in f32, and the slices are then added in order.
// So the bits of a result depend on the slices' length, and not on where they are added.
enum class Reduction : uint8_t {
  kNone,
  kSerial,     // one block takes the slices in turn
  kBlock,      // each warp of a block takes one
  kCluster,    // each block of a cluster takes one, and they meet in shared memory
  kWorkspace,  // any block takes one and stores it; a second kernel adds them up
  kStream,     // likewise, but slices end where a block's share of all the work does
};

inline const char* name_of(Reduction reduction) {
  constexpr const char* kNames[] = {"none", "serial", "block", "cluster", "workspace", "stream"};
  return kNames[static_cast<int>(reduction)];
}

inline constexpr int kMaxClusterSlices = 8;
// Adding to it changes nothing, not even the sign of a zero.
inline constexpr float kEmptySum = -0.0f;

struct KSplit {
  uint32_t steps = 1, slice_steps = 1;  // of the mainloop; the last slice may be short
  Reduction reduction = Reduction::kNone;

  // The most that any tile has.
  JAXGEMM_HOST_DEVICE uint32_t slices() const {
    return ceil_div(steps, slice_steps) + (reduction == Reduction::kStream);
  }
  uint32_t last_steps() const { return (steps - 1) % slice_steps + 1; }
  JAXGEMM_HOST_DEVICE bool uses_workspace() const { return reduction >= Reduction::kWorkspace; }
  bool spans_blocks() const { return reduction == Reduction::kCluster || uses_workspace(); }
};

// Rows or columns across a band. A wave of 132 tiles of 128 x 256 is then about square.
inline constexpr uint32_t kBandElements = 2048;

JAXGEMM_HOST_DEVICE uint32_t band_count(uint32_t elements) {
  return elements < kBandElements ? 1 : (elements + kBandElements / 2) / kBandElements;
}

struct Tile {
  uint32_t row, column;  // of its first element; may lie past the edge when a cluster overhangs
  uint32_t columns;      // a positive multiple of kColumnUnit
  uint32_t batch;
  uint32_t output_batch;       // differs from `batch` where each slice of K has matrices of its own
  uint32_t first_step, steps;  // its range of K
  Span ragged = {0, UINT32_MAX};  // its part of that axis, in a grouped product
  uint32_t member = 0;            // 1 for up, where a gated product's two matrices take turns

  // Of a tile that starts at `column`, in a result that ends at `end`.
  static JAXGEMM_HOST_DEVICE uint32_t width(uint32_t column, uint32_t widest, uint32_t end) {
    return round_up<uint32_t>(column < end ? min_of(widest, end - column) : 1, kColumnUnit);
  }

  JAXGEMM_HOST_DEVICE uint32_t panels() const { return ceil_div<uint32_t>(columns, kPanel); }
  // As a dense mainloop sees it. Gated, it has a panel of up after each of the gate's.
  JAXGEMM_HOST_DEVICE Tile of_sums(bool gated) const {
    Tile sums = *this;
    if (gated) sums.columns = 2 * kPanel * panels();
    return sums;
  }
};

struct TileOrder {
  // The items are the whole tiles of one band, for each slice of K. Such a product is short, so
  // finding them must be, and the fields that it takes come first.
  bool is_one_band;
  bool bands_of_rows;   // else bands of columns
  uint16_t lone_items;  // the long slices, if it is streamed
  uint32_t n;           // columns of the result
  uint32_t tile_m, tile_n;
  ClusterShape multicast;
  uint32_t items, clusters;
  KSplit split;
  uint32_t item_steps;
  FastDivmod matrix_items, band_width;

  uint32_t cluster_blocks;
  FastDivmod matrices;
  uint32_t whole_items;
  FastDivmod pieces;  // into which each tile after the whole ones is cut
  uint32_t piece_n;
  uint32_t band_length, full_bands;
  FastDivmod band_items, last_band_width;

  int cluster_slices() const { return split.reduction == Reduction::kCluster ? cluster_blocks : 1; }
  // Those that a cluster without a lone item takes, and their length.
  uint32_t turns() const { return ceil_div<uint32_t>(items - lone_items, clusters - lone_items); }
  uint32_t turn_steps() const { return lone_items > 0 ? split.last_steps() : item_steps; }
  int64_t steps_of_a_block() const {
    return std::max<int64_t>(item_steps, int64_t{turn_steps()} * turns());
  }

  JAXGEMM_HOST_DEVICE Tile tile(uint32_t item, uint32_t rank) const {
    if (is_one_band) {
      const auto [slice, in_slice] = matrix_items(item);
      const auto [along, across] = band_width(in_slice);
      return tile_at({across, along, 0, tile_n, 0, slice, slice}, rank);
    }
    uint32_t width = tile_n, offset = 0;
    if (item >= whole_items) {
      const auto [tail_item, piece] = pieces(item - whole_items);
      item = whole_items + tail_item;
      offset = piece * piece_n;
      width = min_of(piece_n, tile_n - offset);
    }
    const auto [output_batch, in_matrix] = matrix_items(item);
    const auto [slice, batch] = matrices(output_batch);
    const auto [band, in_band] = band_items(in_matrix);
    const auto [step, lane] = band < full_bands ? band_width(in_band) : last_band_width(in_band);
    const uint32_t across = band * band_width.divisor() + lane;
    const uint32_t along = band % 2 ? band_length - 1 - step : step;
    return tile_at({across, along, offset, width, batch, output_batch, slice}, rank);
  }

 private:
  struct Position {
    uint32_t across, along;  // the bands, in clusters
    uint32_t offset, width;  // of a piece within its tile
    uint32_t batch, output_batch, slice;
  };

  JAXGEMM_HOST_DEVICE Tile tile_at(const Position& at, uint32_t rank) const {
    // A cluster is one row or one column of blocks.
    const uint32_t tile_row =
        (bands_of_rows ? at.across : at.along) * multicast.m + (multicast.m > 1 ? rank : 0);
    const uint32_t tile_column =
        (bands_of_rows ? at.along : at.across) * multicast.n + (multicast.n > 1 ? rank : 0);
    const uint32_t column = tile_column * tile_n + at.offset;
    const uint32_t first = (split.reduction == Reduction::kCluster ? rank : at.slice) * item_steps;
    return {tile_row * tile_m, column, Tile::width(column, at.width, n),       at.batch,
            at.output_batch,   first,  min_of(item_steps, split.steps - first)};
  }
};

struct TileGrid {
  int64_t m, n, batch;
  int tile_m, tile_n;
  ClusterShape multicast;
  bool follows_rows = false;  // of the result from end to end, in one band
  bool keeps_width = false;   // of its tiles, in the last wave too
  bool may_stream = false;

  int64_t cluster_rows() const { return ceil_div<int64_t>(m, tile_m * multicast.m); }
  int64_t cluster_columns() const { return ceil_div<int64_t>(n, tile_n * multicast.n); }
  int64_t cluster_tiles() const { return batch * cluster_rows() * cluster_columns(); }
};

// For a persistent grid of at most `blocks`. Clusters that share K take one item each instead.
TileOrder make_tile_order(const TileGrid& grid, const KSplit& split, int blocks);

}  // namespace jaxgemm
