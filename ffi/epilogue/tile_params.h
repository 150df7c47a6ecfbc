#pragma once

#include "epilogue/epilogue.h"
#include "runtime/tensor_map.h"

namespace jaxgemm {

// For a wgmma tile, which TMA stores if the outputs are aligned to 16 bytes.
struct TileEpilogueParams : EpilogueParams {
  CUtensorMap maps[kOutputs]{};

  TileEpilogueParams() = default;
  // Throws CudaError.
  explicit TileEpilogueParams(const MatrixView& view) : EpilogueParams(view) {
    if (d_alignment < kVectorBytes) return;
    make_tensor_maps(maps, view.tensors[kD], kD, view.n, view.m, view.outer_axes(), kWarpRows);
  }
};

// For a tile that is stored from registers, and may have the result's columns along its rows.
struct TransposedEpilogueParams : EpilogueParams {
  bool is_transposed, finishes_in_place;

  TransposedEpilogueParams() = default;
  TransposedEpilogueParams(const MatrixView& view, bool transposed)
      : EpilogueParams(view),
        is_transposed(transposed),
        finishes_in_place(transposed && lies_in_pairs(view)) {}

  JAXGEMM_HOST_DEVICE uint32_t tile_rows() const { return is_transposed ? n() : m(); }
};

}  // namespace jaxgemm
