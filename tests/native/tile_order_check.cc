// On seeded grids, the banded walk gives each step of K of each element to exactly one block.
#include <algorithm>
#include <random>
#include <vector>

#include "walks.h"

namespace {

using namespace jaxgemm;

constexpr int kCases = 4000;

struct Case {
  TileGrid grid;
  KSplit split;
  int blocks;
};

Case draw_case(std::mt19937& random) {
  const auto up_to = [&](uint32_t most) -> uint32_t { return 1 + random() % most; };
  const auto size = [&] { return up_to(1 << (5 + up_to(8))); };
  constexpr ClusterShape kMulticasts[] = {{1, 1}, {2, 1}, {1, 2}};
  constexpr Reduction kReductions[] = {Reduction::kNone, Reduction::kSerial, Reduction::kCluster,
                                       Reduction::kWorkspace};
  constexpr int kBlocks[] = {1, 7, 114, 132, 264};

  KSplit split{.steps = up_to(40), .reduction = kReductions[random() % 4]};
  const bool in_cluster = split.reduction == Reduction::kCluster;
  const uint32_t slices = split.reduction == Reduction::kNone ? 1
                          : in_cluster                        ? up_to(kMaxClusterSlices)
                                                              : up_to(12);
  split.slice_steps = ceil_div(split.steps, slices);
  const bool may_stream = random() % 2;
  if (may_stream && split.reduction == Reduction::kWorkspace)
    split.slice_steps = up_to(split.steps);
  const TileGrid grid{.m = size(),
                      .n = size(),
                      .batch = up_to(3),
                      .tile_m = static_cast<int>(kPanel * up_to(2)),
                      .tile_n = static_cast<int>(kColumnUnit * up_to(8)),
                      .multicast = kMulticasts[in_cluster ? 0 : random() % 3],
                      .follows_rows = random() % 4 == 0,
                      .keeps_width = random() % 4 == 0,
                      .may_stream = may_stream};
  return {grid, split, kBlocks[random() % std::size(kBlocks)]};
}

// Every role of a block must find the same tiles.
std::vector<Tile> tiles_of_block(BandedWalk walk) {
  const std::vector<Tile> tiles = tiles_of(walk);
  int64_t steps = 0;
  for (const Tile& tile : tiles) steps += tile.steps;
  CHECK(steps <= walk.order.steps_of_a_block(), "cluster %u", walk.item);
  // Neither of the two below ever streams.
  if (walk.order.lone_items > 0) return tiles;
  CHECK(mixed_tiles_of({false, false, walk.order}, walk.item, walk.rank) == tiles, "a mixed walk");
  // A ping-pong group looks at the other one's tiles.
  const BandedWalk end = ahead(walk, tiles.size());
  CHECK(end.done() && ahead(end, -1).tile() == tiles.back(), "cluster %u", walk.item);
  return tiles;
}

void check_cover(const Case& given, const TileOrder& order, int index) {
  const auto& [grid, split, blocks] = given;
  CHECK(order.clusters > 0 && order.clusters <= order.items, "case %d", index);
  CHECK(split.reduction == Reduction::kCluster ||
            static_cast<int>(order.clusters * order.cluster_blocks) <=
                std::max(blocks, grid.multicast.size()),
        "case %d", index);

  // Tiles are made of whole cells. Each cell has a bit for each step of K that was taken.
  const int64_t rows = ceil_div<int64_t>(grid.m, grid.tile_m);
  const int64_t columns = ceil_div<int64_t>(grid.n, kColumnUnit);
  std::vector<uint64_t> taken(grid.batch * rows * columns);
  for (const Tile& tile : all_tiles(order, tiles_of_block)) {
    CHECK(tile.row % grid.tile_m == 0 && tile.column % kColumnUnit == 0, "case %d", index);
    CHECK(tile.columns > 0 && tile.columns % kColumnUnit == 0 &&
              static_cast<int>(tile.columns) <= grid.tile_n,
          "case %d", index);
    CHECK(!grid.keeps_width || tile.column % grid.tile_n == 0, "case %d", index);
    CHECK(tile.steps > 0 && tile.first_step + tile.steps <= split.steps, "case %d", index);
    const uint32_t slice =
        split.reduction == Reduction::kWorkspace ? tile.first_step / split.slice_steps : 0;
    CHECK(tile.batch < grid.batch && tile.output_batch == slice * grid.batch + tile.batch,
          "case %d", index);
    if (tile.row >= grid.m || tile.column >= grid.n) continue;

    const uint64_t steps = ((uint64_t{1} << tile.steps) - 1) << tile.first_step;
    for (uint32_t x = tile.column; x < tile.column + tile.columns; x += kColumnUnit) {
      CHECK(x < grid.n, "case %d", index);
      uint64_t& cell =
          taken[(tile.batch * rows + tile.row / grid.tile_m) * columns + x / kColumnUnit];
      CHECK((cell & steps) == 0, "case %d", index);
      cell |= steps;
    }
  }
  for (uint64_t cell : taken) CHECK(cell == (uint64_t{1} << split.steps) - 1, "case %d", index);
}

}  // namespace

int main() {
  std::mt19937 random(0);
  int with_cut_tail = 0, with_short_band = 0, streamed = 0;
  for (int index = 0; index < kCases; ++index) {
    const Case given = draw_case(random);
    const TileOrder order = make_tile_order(given.grid, given.split, given.blocks);
    check_cover(given, order, index);
    streamed += order.lone_items > 0;
    with_cut_tail += order.pieces.divisor() > 1;
    with_short_band += order.full_bands * order.band_items.divisor() < order.matrix_items.divisor();
  }
  CHECK(with_cut_tail > 0 && with_short_band > 0 && streamed > 0, "these seeds");
  std::printf("checked %d grids, %d with a cut last wave and %d with a narrower last band\n",
              kCases, with_cut_tail, with_short_band);
}
