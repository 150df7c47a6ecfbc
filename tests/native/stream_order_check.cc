// Every step of every tile is taken once, in slices that are numbered in the order of K.
#include <vector>

#include "check.h"
#include "schedule/stream_order.h"

using namespace jaxgemm;

void check_order(uint32_t tiles, uint32_t steps, uint32_t run) {
  const StreamOrder order(tiles * kMixedRows - 5, {steps, run, Reduction::kStream});
  const auto check = [&](bool holds) {
    CHECK(holds, "%u tiles of %u steps in runs of %u\n", tiles, steps, run);
  };
  std::vector<uint32_t> taken(tiles), slices(tiles);
  for (uint32_t block = 0; block < order.blocks(); ++block) {
    uint32_t own_steps = 0;
    for (uint32_t item = block; item < order.items_end(block); item += order.blocks()) {
      const Tile tile = order.tile(item, 8);
      const uint32_t index = tile.row / kMixedRows;
      check(index < tiles && tile.steps > 0 && tile.first_step % kMixedSliceSteps == 0);
      check(tile.first_step == taken[index] && tile.output_batch == slices[index]);
      taken[index] += tile.steps;
      own_steps += tile.steps;
      ++slices[index];
    }
    check(own_steps > 0 && own_steps <= run);
  }
  for (uint32_t index = 0; index < tiles; ++index) {
    check(taken[index] == steps && slices[index] == order.slices(index * kMixedRows + 7));
    check(slices[index] <= (KSplit{steps, run, Reduction::kStream}.slices()));
  }
}

int main() {
  int orders = 0;
  for (uint32_t tiles : {1, 2, 7, 86, 148}) {
    for (uint32_t steps = 1; steps < 70; ++steps) {
      for (uint32_t run = kMixedSliceSteps; run < 160; run += kMixedSliceSteps, ++orders)
        check_order(tiles, steps, run);
    }
  }
  std::printf("checked %d orders\n", orders);
}
