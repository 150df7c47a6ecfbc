// What stands between a mainloop's sums and the epilogue. A finisher is made for each tile, before
// its mainloop.
#pragma once

#include "sm90/params.h"

namespace jaxgemm {

// For sums that are f32 and need nothing.
struct PlainFinisher {
  // `first_row` is the warp's within the tile.
  __device__ PlainFinisher(const DenseParams&, const Tile&, uint32_t /*first_row*/) {}

  // While the last step runs.
  __device__ void prepare(const Tile&) {}
  // Before and after any slices of K are added, which may leave the block a part of its tile.
  template <class Sums>
  __device__ void finish_slice(Sums&, const Tile&) const {}
  template <class Sums>
  __device__ void finish_sum(Sums&, const Tile&) const {}
  // Whether the accumulators carry int32 in between.
  __device__ bool adds_integers() const { return false; }
};

}  // namespace jaxgemm
