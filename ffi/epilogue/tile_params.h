#pragma once

#include "epilogue/epilogue.h"
#include "runtime/tensor_map.h"

namespace jaxgemm {

// For a wgmma tile, which TMA stores if the outputs are aligned to 16 bytes.
struct TileEpilogueParams : EpilogueParams {
  CUtensorMap maps[kOutputs]{};

  TileEpilogueParams() = default;
  // Throws CudaError.
  explicit TileEpilogueParams(const MatrixView& view, bool transposed = false)
      : EpilogueParams(view, transposed) {
    if (d_alignment < kVectorBytes) return;
    make_tensor_maps(maps, view.tensors[kD], kD, view.n, view.m, view.outer_axes(), kWarpRows);
  }
};

}  // namespace jaxgemm
