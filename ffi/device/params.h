// What the host hands to each block of a Hopper kernel.
#pragma once

#include <cuda.h>

#include "device/layer.h"
#include "epilogue/linear_combination.h"
#include "schedule/grouped_order.h"
#include "sm90/stage_layout.h"

namespace jaxgemm {

struct OuterIndex {
  uint32_t at[kOuterAxes];
};

// Turns a batch number into coordinates on the outer axes. A stack or a second contracted axis is
// the last of them. The coordinate along that contracted axis comes out as 0.
struct OuterIndexer {
  FastDivmod first, second;
  Layer layer;

  JAXGEMM_HOST_DEVICE OuterIndex operator()(uint32_t batch) const {
    return in_layer(in_result(batch));
  }
  // The same, for the start of a kernel, where every instruction counts.
  JAXGEMM_HOST_DEVICE OuterIndex likely_first(uint32_t batch) const {
    return in_layer(batch > 0 ? in_result(batch) : OuterIndex{});
  }
  JAXGEMM_HOST_DEVICE OuterIndex in_result(uint32_t batch) const {
    const auto [rest, x] = first(batch);
    const auto [z, y] = second(rest);
    return {{x, y, z}};
  }

 private:
  JAXGEMM_HOST_DEVICE OuterIndex in_layer(OuterIndex index) const {
    index.at[kOuterAxes - 1] += layer();
    return index;
  }
};

struct OuterStrides {
  int64_t stride[kOuterAxes];

  JAXGEMM_HOST_DEVICE int64_t offset(const OuterIndex& index) const {
    return index.at[0] * stride[0] + index.at[1] * stride[1] + index.at[2] * stride[2];
  }
};

// A batch of matrices whose rows are contiguous, at any alignment. Strides are in bytes.
struct Rows {
  uintptr_t address;
  int64_t pitch;
  OuterStrides outer;
  uint32_t count, length;  // `length` is in elements

  JAXGEMM_HOST_DEVICE uintptr_t row(const OuterIndex& index, uint32_t row) const {
    return address + outer.offset(index) + row * pitch;
  }
};

// The tensor map of a ragged operand has this many rows, and a group's are placed as the last of
// them. So TMA gives zeros past the group's end, and never a neighbour's NaN. Two outer coordinates
// move the address back: this constant, along a stride of 2^34 bytes less a row, and the group's
// end, along a stride of a row. What is left over is 2^64, which wraps to nothing.
inline constexpr uint32_t kMappedRows = kMostRaggedRows;
inline constexpr int64_t kWrappingStrideBytes = int64_t{1} << 34;

struct OperandParams {
  CUtensorMap maps[2];              // of it and its twin, unless it is realigned
  uint32_t outer_mask[kOuterAxes];  // 0 where it is broadcast, else all ones
  uint32_t box_bytes;               // 0 if it is realigned
  uint64_t cache_policy;
  Rows rows;
  int64_t twin_distance;
  int64_t span_bytes;
  bool is_k_major;

  JAXGEMM_HOST_DEVICE bool is_realigned() const { return box_bytes == 0; }
};

struct LoaderParams {
  OperandParams a, b;
  OuterIndexer outer;
  FastDivmod inner_steps;  // along the main contracted axis
  bool gated;
};

// c or the bias, which may have any strides and alignment. Strides are in elements.
struct AddendParams {
  Tensor tensor;
  int64_t row_stride, column_stride;
  OuterStrides outer;
  bool in_vectors;  // its rows are contiguous and 16-byte aligned

  JAXGEMM_HOST_DEVICE int64_t index(const OuterIndex& matrix, uint32_t row, uint32_t column) const {
    return outer.offset(matrix) + row * row_stride + column * column_stride;
  }
  // Whether it varies along one side of a matrix at most.
  JAXGEMM_HOST_DEVICE bool is_vector() const { return row_stride == 0 || column_stride == 0; }
};

// The result, then its twins.
inline constexpr int kOutputs = 3;

struct EpilogueParams {
  Rows d;
  DType d_type;
  Activation activation;
  bool gated, saves, only_saves;
  bool only_scales;  // the rest is then never read, which spares a short kernel its cache misses
  int d_alignment;   // and that of the saved outputs
  OuterIndexer outer;
  Coefficient alpha, beta;
  OuterStrides alpha_outer, beta_outer;
  AddendParams c, bias;
  int64_t output_offsets[kOutputs];  // from d

  JAXGEMM_HOST_DEVICE uint32_t m() const { return d.count; }
  JAXGEMM_HOST_DEVICE uint32_t n() const { return d.length; }
  JAXGEMM_HOST_DEVICE LinearCombination combination(const OuterIndex& index) const {
    return {alpha.at(alpha_outer.offset(index)), beta.at(beta_outer.offset(index))};
  }
};

struct TileEpilogueParams : EpilogueParams {
  CUtensorMap maps[kOutputs];  // if their alignment is 16 bytes
};

struct DenseParams {
  LoaderParams loader;
  TileEpilogueParams epilogue;
  TileOrder order;
  StageLayout stages;
  GroupedOrder groups;
};

}  // namespace jaxgemm
