// Stream-K for one column of tiles. Their steps are laid end to end and each block takes an equal
// run of them, so no SM idles whatever the count of tiles. A block's part of a tile is a slice of
// K, which goes to the workspace like any other.
#pragma once

#include "schedule/tile_order.h"

namespace jaxgemm {

class StreamOrder {
 public:
  // A tile's rows, and the steps of which every run is a multiple.
  static constexpr int kRows = 2 * kPanel, kStepUnit = 4;

  StreamOrder() = default;
  // The split's slice is a block's run.
  StreamOrder(int64_t rows, const KSplit& split)
      : steps_(split.steps),
        tile_steps_(padded(split.steps)),
        run_steps_(split.slice_steps),
        all_steps_(all_steps(rows, split.steps)),
        blocks_(ceil_div(all_steps_, split.slice_steps)) {}

  static int64_t all_steps(int64_t rows, int64_t steps) {
    return ceil_div<int64_t>(rows, kRows) * padded(steps);
  }

  uint32_t blocks() const { return blocks_.divisor(); }

  // Past the block's last item.
  JAXGEMM_HOST_DEVICE uint32_t items_end(uint32_t block) const {
    const uint32_t first = tile_steps_(start(block)).quotient;
    return block + (tile_steps_(start(block + 1) - 1).quotient - first + 1) * blocks_.divisor();
  }

  JAXGEMM_HOST_DEVICE Tile tile(uint32_t item, uint32_t columns) const {
    const auto [turn, block] = blocks_(item);
    const auto [first_tile, offset] = tile_steps_(start(block));
    const uint32_t tile = first_tile + turn, origin = tile * tile_steps_.divisor();
    const uint32_t first = turn == 0 ? offset : 0, end = min_of(start(block + 1) - origin, steps_);
    return {tile * kRows, 0, columns, 0, block - run_steps_(origin).quotient, first, end - first};
  }

  // Of the tile that holds this row.
  JAXGEMM_HOST_DEVICE uint32_t slices(uint32_t row) const {
    const uint32_t origin = row / kRows * tile_steps_.divisor();
    return run_steps_(origin + steps_ - 1).quotient - run_steps_(origin).quotient + 1;
  }

 private:
  static int64_t padded(int64_t steps) { return round_up<int64_t>(steps, kStepUnit); }

  JAXGEMM_HOST_DEVICE uint32_t start(uint32_t block) const {
    return min_of(block * run_steps_.divisor(), all_steps_);
  }

  uint32_t steps_ = 0;
  FastDivmod tile_steps_, run_steps_;
  uint32_t all_steps_ = 0;
  FastDivmod blocks_;
};

}  // namespace jaxgemm
