// What the host hands to each block of a Hopper kernel.
#pragma once

#include <cuda.h>

#include "blocks/linear_combination.h"
#include "plan/tile_order.h"

namespace jaxgemm {

// Turns a tile's batch number into coordinates on the outer axes. A second contracted axis, if
// there is one, is the last of them; its coordinate then comes out as 0.
struct OuterIndexer {
  struct Index {
    uint32_t at[kOuterAxes];
  };

  FastDivmod first, second;

  JAXGEMM_HOST_DEVICE Index operator()(uint32_t batch) const {
    const auto [rest, x] = first(batch);
    const auto [z, y] = second(rest);
    return {{x, y, z}};
  }
};

struct OuterStrides {
  int64_t stride[kOuterAxes];

  JAXGEMM_HOST_DEVICE int64_t offset(const OuterIndexer::Index& index) const {
    return index.at[0] * stride[0] + index.at[1] * stride[1] + index.at[2] * stride[2];
  }
};

struct TmaOperand {
  CUtensorMap map;
  uint32_t outer_mask[kOuterAxes];  // 0 where it is broadcast, else all ones
};

struct LoaderParams {
  TmaOperand a, b;
  uint32_t k_tiles;  // along the main contracted axis
  uint32_t outer_k;  // the length of the second one
  uint32_t steps;    // their product
};

// c, which may have any strides and alignment.
struct AddendParams {
  Tensor tensor;
  int64_t row_stride, column_stride;
  OuterStrides outer;
  bool in_vectors;         // its rows are contiguous and 16-byte aligned
  uint32_t prefetch_step;  // of the mainloop; past its end for no prefetch
};

struct EpilogueParams {
  CUtensorMap d;
  DType d_type;
  uint32_t m, n;
  Coefficient alpha, beta;
  OuterStrides alpha_outer, beta_outer;
  AddendParams c;
};

struct DenseParams {
  LoaderParams loader;
  EpilogueParams epilogue;
  TileOrder order;
  OuterIndexer outer;
};

}  // namespace jaxgemm
