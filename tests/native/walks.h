#pragma once

#include <vector>

#include "check.h"
#include "schedule/walk.h"

namespace jaxgemm {

inline bool operator==(const Tile& x, const Tile& y) {
  return x.row == y.row && x.column == y.column && x.columns == y.columns && x.batch == y.batch &&
         x.output_batch == y.output_batch && x.first_step == y.first_step && x.steps == y.steps &&
         x.member == y.member;
}

// A producer sets the block up at its first tile, and would hang if it did so twice or never.
inline std::vector<Tile> tiles_of(Walk auto walk) {
  std::vector<Tile> tiles;
  for (; !walk.done(); walk.next()) {
    CHECK(walk.is_first() == tiles.empty(), "tile %zu", tiles.size());
    tiles.push_back(walk.tile());
  }
  return tiles;
}

// Also checks that a gated product takes each of them twice.
inline std::vector<Tile> mixed_tiles_of(MixedOrder order, uint32_t cluster, uint32_t rank) {
  const std::vector<Tile> tiles = tiles_of(MixedWalk(order, cluster, rank));
  std::vector<Tile> twice;
  for (Tile tile : tiles) {
    twice.push_back(tile);
    tile.member = 1;
    twice.push_back(tile);
  }
  order.gated = true;
  CHECK(tiles_of(MixedWalk(order, cluster, rank)) == twice, "cluster %u", cluster);
  return tiles;
}

// Those of every block of the grid.
inline std::vector<Tile> all_tiles(const TileOrder& order, auto tiles_of_block) {
  std::vector<Tile> all;
  for (uint32_t cluster = 0; cluster < order.clusters; ++cluster) {
    for (uint32_t rank = 0; rank < order.cluster_blocks; ++rank) {
      for (const Tile& tile : tiles_of_block(BandedWalk{order, cluster, rank})) all.push_back(tile);
    }
  }
  return all;
}

}  // namespace jaxgemm
