// A dense kernel's work items, whether they follow from shapes, groups or phases.
#pragma once

#include "ptx/control.cuh"
#include "sm90/conv/params.h"

namespace jaxgemm {

template <TileConfig kTile>
__device__ __forceinline__ uint32_t item_count(const DenseParams& params) {
  if constexpr (kTile.ragged == Ragged::kRows) return params.groups.items();
  return params.order.items;
}

template <TileConfig kTile>
__device__ __forceinline__ Tile find_tile(const ParamsOf<kTile>& params, uint32_t item,
                                          uint32_t rank) {
  if constexpr (kTile.ragged == Ragged::kRows) {
    return params.groups.template tile<false>(params.order, item, rank);
  } else if constexpr (kTile.ragged == Ragged::kDepth) {
    return params.groups.with_depth(params.order.tile(item, rank));
  } else if constexpr (kTile.convolves) {
    Tile tile = params.order.tile(item, rank);
    tile.steps = params.steps(tile.batch);
    return tile;
  } else {
    return params.order.tile(item, rank);
  }
}

template <TileConfig kTile>
__device__ __forceinline__ bool is_gated(const LoaderParams& params) {
  return !kTile.is_plain() && params.gated;
}

}  // namespace jaxgemm
