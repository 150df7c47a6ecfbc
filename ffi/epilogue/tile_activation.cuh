// Applies the activation, and a gated product's multiplication, to a warp's accumulators in place.
#pragma once

#include "device/unroll.cuh"
#include "epilogue/accumulators.cuh"
#include "epilogue/activate.h"

namespace jaxgemm {

// Takes the first `columns` in runs of `kRun`, or if `alternates` only the even runs among them.
// It is unrolled in full: choosing registers at run time costs more than the arithmetic does.
template <int kRun, TileConfig kTile>
__device__ __forceinline__ void activate_tile(Accumulators<kTile>& acc, Activation activation,
                                              uint32_t columns, bool alternates = false) {
  with_activation(activation, [&](auto function) JAXGEMM_INLINE {
    for_constants<kTile.widest / kRun>([&](auto run) JAXGEMM_INLINE {
      if (run > 0 && (run * kRun >= columns || (run % 2 == 1 && alternates))) return;
#pragma unroll
      for (int i = 0; i < kTile.slabs() * kRun / 2; ++i) {
        float& sum = acc.sums[i % kTile.slabs()][run * kRun / 2 + i / kTile.slabs()];
        sum = function(sum);
      }
    });
  });
}

// Leaves the products of the even panels and the odd ones in the first half of the tile.
template <TileConfig kTile>
__device__ __forceinline__ void gate_tile(Accumulators<kTile>& acc) {
  constexpr int kPerPanel = Accumulators<kTile>::kPerPanel;
#pragma unroll
  for (auto& sums : acc.sums) {
#pragma unroll
    for (int i = 0; i < kTile.b_panels() / 2 * kPerPanel; ++i) {
      const int gate = i + i / kPerPanel * kPerPanel;
      sums[i] = sums[gate] * sums[gate + kPerPanel];
    }
  }
}

}  // namespace jaxgemm
