// Every step of every tile is taken once, in slices that are numbered in the order of K.
#include <vector>

#include "walks.h"

using namespace jaxgemm;

constexpr int kRows = StreamOrder::kRows, kStepUnit = StreamOrder::kStepUnit;

void check_order(uint32_t tiles, uint32_t steps, uint32_t run) {
  const KSplit split{steps, run, Reduction::kStream};
  const StreamOrder order(tiles * kRows - 5, split);
  const MixedOrder mixed{.tiles = {.tile_n = 8, .clusters = order.blocks(), .split = split},
                         .stream = order};
  const auto check = [&](bool holds) {
    CHECK(holds, "%u tiles of %u steps in runs of %u\n", tiles, steps, run);
  };
  std::vector<uint32_t> taken(tiles), slices(tiles);
  for (uint32_t block = 0; block < order.blocks(); ++block) {
    uint32_t own_steps = 0;
    for (const Tile& tile : mixed_tiles_of(mixed, block, 0)) {
      const uint32_t index = tile.row / kRows;
      check(index < tiles && tile.steps > 0 && tile.first_step % kStepUnit == 0);
      check(tile.first_step == taken[index] && tile.output_batch == slices[index]);
      taken[index] += tile.steps;
      own_steps += tile.steps;
      ++slices[index];
    }
    check(own_steps > 0 && own_steps <= run);
  }
  for (uint32_t index = 0; index < tiles; ++index) {
    check(taken[index] == steps && slices[index] == order.slices(index * kRows + 7));
    check(slices[index] <= split.slices());
  }
}

int main() {
  int orders = 0;
  for (uint32_t tiles : {1, 2, 7, 86, 148}) {
    for (uint32_t steps = 1; steps < 70; ++steps) {
      for (uint32_t run = kStepUnit; run < 160; run += kStepUnit, ++orders)
        check_order(tiles, steps, run);
    }
  }
  std::printf("checked %d orders\n", orders);
}
