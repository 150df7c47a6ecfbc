// The turns that a block of a mixed-input kernel takes: one for each item, whether streamed or not,
// or with a gated product one for the gate and then one for up. Turn t is member t % 2 of item t
// / 2.
#pragma once

#include "schedule/grouped_order.h"
#include "schedule/stream_order.h"

namespace jaxgemm {

struct MixedOrder {
  bool gated, grouped;  // `groups` says so too, but lies on a later line of the parameters
  TileOrder tiles;
  StreamOrder stream;
  GroupedOrder groups;

  JAXGEMM_HOST_DEVICE uint32_t first_turn(uint32_t cluster) const { return 2 * cluster; }
  JAXGEMM_HOST_DEVICE uint32_t turns_end(uint32_t cluster) const {
    return 2 * (is_streamed() ? stream.items_end(cluster) : grouped ? groups.items() : tiles.items);
  }
  JAXGEMM_HOST_DEVICE uint32_t after(uint32_t turn) const {
    return member(turn) < gated ? turn + 1 : turn - gated + 2 * tiles.clusters;
  }
  JAXGEMM_HOST_DEVICE bool is_first(uint32_t turn) const {
    return turn < 2 * tiles.clusters && member(turn) == 0;
  }
  static JAXGEMM_HOST_DEVICE uint32_t member(uint32_t turn) { return turn % 2; }
  JAXGEMM_HOST_DEVICE Tile tile(uint32_t turn, uint32_t rank) const {
    if (__builtin_expect(grouped, 0)) return groups.tile<true>(tiles, turn / 2, rank);
    return is_streamed() ? stream.tile(turn / 2, tiles.tile_n) : tiles.tile(turn / 2, rank);
  }

 private:
  JAXGEMM_HOST_DEVICE bool is_streamed() const {
    return tiles.split.reduction == Reduction::kStream;
  }
};

}  // namespace jaxgemm
