// An order numbers a product's work items. A walk is one block's way through them, and every role
// of the block takes the same one by itself:
//
//   for (Walk auto walk = start_walk(...); !walk.done(); walk.next()) work_on(walk.tile());
//
// So a new order of tiles is a new walk, and no loader or mainloop knows of it.
#pragma once

#include <concepts>

#include "schedule/grouped_order.h"
#include "schedule/stream_order.h"

namespace jaxgemm {

template <class T>
concept Walk = requires(T walk) {
  { walk.done() } -> std::same_as<bool>;
  { walk.is_first() } -> std::same_as<bool>;
  { walk.tile() } -> std::same_as<Tile>;  // only until it is done
  walk.next();
};

// Cluster c takes items c, c + clusters, ... It starts with `item` at c. Those with a lone item
// take no other, and the rest share all the others in the same way.
struct BandedWalk {
  const TileOrder& order;
  uint32_t item, rank;

  JAXGEMM_HOST_DEVICE bool done() const { return item >= order.items; }
  JAXGEMM_HOST_DEVICE bool is_first() const { return item < order.clusters; }
  JAXGEMM_HOST_DEVICE Tile tile() const { return order.tile(item, rank); }
  JAXGEMM_HOST_DEVICE void next(int tiles = 1) {
    item += tiles * (item < order.lone_items ? order.items : order.clusters - order.lone_items);
  }
};

// Where a walk that extends BandedWalk will be after some tiles, or was before them.
template <Walk Own>
JAXGEMM_HOST_DEVICE Own ahead(Own walk, int tiles) {
  walk.next(tiles);
  return walk;
}

struct RaggedRowsWalk : BandedWalk {
  const GroupedOrder& groups;

  JAXGEMM_HOST_DEVICE bool done() const { return item >= groups.items(); }
  JAXGEMM_HOST_DEVICE Tile tile() const { return groups.tile<false>(order, item, rank); }
};

struct RaggedDepthWalk : BandedWalk {
  const GroupedOrder& groups;

  JAXGEMM_HOST_DEVICE Tile tile() const {
    const Tile own = BandedWalk::tile();
    return groups.slice(groups.with_depth(own), order.matrices(own.output_batch).quotient);
  }
};

// Banded, streamed or with ragged columns, as is settled at launch.
struct MixedOrder {
  bool gated, grouped;  // `groups` says so too, but lies on a later line of the parameters
  TileOrder tiles;
  StreamOrder stream;
  GroupedOrder groups;

  JAXGEMM_HOST_DEVICE bool is_streamed() const {
    return tiles.split.reduction == Reduction::kStream;
  }
  JAXGEMM_HOST_DEVICE uint32_t items_end(uint32_t cluster) const {
    return is_streamed() ? stream.items_end(cluster) : grouped ? groups.items() : tiles.items;
  }
  JAXGEMM_HOST_DEVICE Tile tile(uint32_t item, uint32_t rank) const {
    if (__builtin_expect(grouped, 0)) return groups.tile<true>(tiles, item, rank);
    return is_streamed() ? stream.tile(item, tiles.tile_n) : tiles.tile(item, rank);
  }
};

// It takes each tile of a gated product twice: for the gate, and then for up.
class MixedWalk {
 public:
  JAXGEMM_HOST_DEVICE MixedWalk(const MixedOrder& order, uint32_t cluster, uint32_t rank)
      : order_(order), rank_(rank), end_(2 * order.items_end(cluster)), turn_(2 * cluster) {}

  JAXGEMM_HOST_DEVICE bool done() const { return turn_ >= end_; }
  JAXGEMM_HOST_DEVICE bool is_first() const {
    return turn_ < 2 * order_.tiles.clusters && member() == 0;
  }
  JAXGEMM_HOST_DEVICE Tile tile() const {
    const uint32_t own = member();
    Tile tile = order_.tile(turn_ / 2, rank_);
    tile.member = own;
    return tile;
  }
  JAXGEMM_HOST_DEVICE void next() {
    turn_ = member() < order_.gated ? turn_ + 1 : turn_ - order_.gated + 2 * order_.tiles.clusters;
  }

 private:
  JAXGEMM_HOST_DEVICE uint32_t member() const { return turn_ % 2; }

  const MixedOrder& order_;
  uint32_t rank_;
  uint32_t end_, turn_;  // twice the item, plus the member
};

}  // namespace jaxgemm
