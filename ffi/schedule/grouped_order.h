// Which tile of a grouped product each block computes, from a table that is made on the device.
//
// Ragged rows are cut into strips of one tile's height, from each group's first row, and the table
// has an entry for each. Items walk a group in bands of strips as TileOrder's walk a matrix, so a
// group's weights are read from memory once for each band. If K is ragged, the items are
// TileOrder's own, and the table has the result's matrices, the deepest first.
#pragma once

#include "schedule/tile_order.h"

namespace jaxgemm {

struct alignas(16) GroupEntry {
  Span rows;  // from the start of its band to the end of its group
  uint32_t matrix;
  uint16_t band_strips, place;  // in the band
};

struct alignas(GroupEntry) GroupTable {
  uint32_t strips;
  uint32_t drawn;  // items, where blocks draw them

  JAXGEMM_HOST_DEVICE GroupEntry* entries() { return reinterpret_cast<GroupEntry*>(this + 1); }
};

// One group's entries.
class Strips {
 public:
  JAXGEMM_HOST_DEVICE Strips(const Group& group, uint32_t strip_rows)
      : group_(group),
        strip_rows_(strip_rows),
        count_(group.is_computed ? ceil_div(group.rows.length(), strip_rows) : 0) {}

  JAXGEMM_HOST_DEVICE uint32_t count() const { return count_; }

  JAXGEMM_HOST_DEVICE GroupEntry operator[](uint32_t strip) const {
    const uint32_t width = ceil_div(count_, band_count(group_.rows.length()));
    const uint32_t place = strip % width, first = strip - place;
    return {{group_.rows.begin + first * strip_rows_, group_.rows.end},
            group_.matrix,
            static_cast<uint16_t>(min_of(width, count_ - first)),
            static_cast<uint16_t>(place)};
  }

 private:
  const Group& group_;
  uint32_t strip_rows_, count_;
};

struct GroupedOrder {
  GroupTable* table = nullptr;  // none if the product is not grouped
  FastDivmod strip_items;
  FastDivmod slices{};  // of a ragged K

  // These two are for ragged rows.
  JAXGEMM_HOST_DEVICE uint32_t items() const { return table->strips * strip_items.divisor(); }

  // A kernel of codes has the ragged axis along its tiles' columns. A cluster lies across it.
  template <bool kAlongColumns>
  JAXGEMM_HOST_DEVICE Tile tile(const TileOrder& order, uint32_t item, uint32_t rank) const {
    const auto [strip, in_strip] = strip_items(item);
    const GroupEntry entry = table->entries()[strip];
    const uint32_t in_band = entry.place * strip_items.divisor() + in_strip;
    const uint32_t height = kAlongColumns ? order.tile_n : order.tile_m;
    const uint32_t begin = entry.rows.begin + in_band % entry.band_strips * height;
    const uint32_t other = in_band / entry.band_strips * order.cluster_blocks + rank;
    const Span rows{begin, min_of(begin + height, entry.rows.end)};
    const uint32_t row = kAlongColumns ? other * order.tile_m : begin,
                   column = kAlongColumns ? begin : other * order.tile_n;
    const uint32_t columns = Tile::width(column, order.tile_n, kAlongColumns ? rows.end : order.n);
    return {row, column, columns, entry.matrix, 0, 0, order.item_steps, rows};
  }

  // For a ragged K.
  JAXGEMM_HOST_DEVICE Tile with_depth(Tile tile) const {
    const GroupEntry entry = table->entries()[tile.batch];
    tile.output_batch += entry.matrix - tile.batch;
    tile.ragged = entry.rows;
    return tile;
  }

  // Of such a tile. All groups have as many slices, and an empty one takes one step, of zeros.
  JAXGEMM_HOST_DEVICE Tile slice(Tile tile, uint32_t index) const {
    Span& rows = tile.ragged;
    const uint32_t steps = ceil_div<uint32_t>(rows.length(), kTileK);
    const uint32_t length = slices(steps + slices.divisor() - 1).quotient * kTileK;
    rows.begin = min_of(rows.begin + index * length, rows.end);
    rows.end = min_of(rows.begin + length, rows.end);
    tile.steps = rows.length() > 0 ? ceil_div<uint32_t>(rows.length(), kTileK) : 1;
    return tile;
  }
};

}  // namespace jaxgemm
