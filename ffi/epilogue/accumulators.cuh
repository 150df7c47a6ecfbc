#pragma once

#include "core/tile_config.h"
#include "ptx/wgmma.cuh"

namespace jaxgemm {

// One consumer group's part of a tile, in slabs of 64 rows. Warp w holds rows 16w to 16w + 15 of
// each slab. Of every 8 columns, lane l holds columns 2(l % 4) and the next in rows l / 4 and
// l / 4 + 8, as four consecutive sums.
template <TileConfig kTile>
struct Accumulators {
  static constexpr int kPerPanel = kPanel / 2;
  static constexpr int kPerSlab = kTile.widest / 2;

  float sums[kTile.slabs()][kPerSlab];

  template <class Body>
  __device__ void for_each(Body body) {
#pragma unroll
    for (auto& slab : sums) {
#pragma unroll
      for (float& sum : slab) body(sum);
    }
  }

  __device__ void pin() {
    for_each([](float& sum) { ptx::pin(sum); });
  }
};

}  // namespace jaxgemm
