// A dense kernel's work items, whether they follow from shapes or from the sizes of groups.
#pragma once

#include "blocks/params.h"
#include "ptx/control.cuh"

namespace jaxgemm {

template <TileConfig kTile>
__device__ __forceinline__ uint32_t item_count(const DenseParams& params) {
  if constexpr (kTile.ragged == Ragged::kRows) return params.groups.items();
  return params.order.items;
}

template <TileConfig kTile>
__device__ __forceinline__ Tile find_tile(const DenseParams& params, uint32_t item, uint32_t rank) {
  if constexpr (kTile.ragged == Ragged::kRows) {
    return params.groups.tile<false>(params.order, item, rank);
  } else if constexpr (kTile.ragged == Ragged::kDepth) {
    return params.groups.with_depth(params.order.tile(item, rank));
  } else {
    return params.order.tile(item, rank);
  }
}

// A grouped product has no gate, and need not ask.
template <TileConfig kTile>
__device__ __forceinline__ bool is_gated(const LoaderParams& params) {
  return !kTile.is_grouped() && params.gated;
}

}  // namespace jaxgemm
