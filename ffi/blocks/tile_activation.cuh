// Applies the activation, and a gated product's multiplication, to a warp's accumulators in place.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/activate.h"
#include "blocks/unroll.cuh"

namespace jaxgemm {

// Takes the sums behind the result's first `columns`. If gated, those are in the even panels.
// The loop stays rolled, since the arithmetic for a whole tile would outgrow the instruction cache.
// Each sum is updated, never replaced by a copy, or ptxas would shuffle them all through memory.
template <TileConfig kTile>
__device__ __forceinline__ void activate_tile(Accumulators<kTile>& acc, uint32_t columns,
                                              Activation activation, bool gated) {
  constexpr int kSlabs = kTile.slabs(), kUnitSums = kColumnUnit / 2;
  constexpr int kUnits = kSlabs * kTile.widest / kColumnUnit, kPanelUnits = 2 * kSlabs;
#pragma unroll 1
  for (uint32_t turn = 0; turn < kSlabs * columns / kColumnUnit; ++turn) {
    float gains[kUnitSums];
    const auto for_each_sum = [&](auto body) {
      with_constant<0, kUnits>(turn + gated * (turn / kPanelUnits * kPanelUnits), [&](auto unit) {
#pragma unroll
        for (int i = 0; i < kUnitSums; ++i)
          body(acc.sums[unit % kSlabs][unit / kSlabs * kUnitSums + i], gains[i]);
      });
    };
    for_each_sum([](float& sum, float& gain) { gain = sum; });
    find_gains(activation, gains);
    for_each_sum([](float& sum, float& gain) { sum = apply_gain(sum, gain); });
  }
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
