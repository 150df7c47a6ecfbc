// What the host hands to each block of a mixed-input kernel.
#pragma once

#include "codes/mixed_config.h"
#include "codes/mixed_forms.h"
#include "device/params.h"
#include "schedule/walk.h"

namespace jaxgemm {

// The outer axes along which a tensor is not broadcast.
struct OuterMask {
  uint8_t bits;

  JAXGEMM_HOST_DEVICE uint32_t operator()(const OuterIndex& index, int axis) const {
    return bits >> axis & 1 ? index.at[axis] : 0;
  }
};

// An operand comes in boxes of up to 128 swizzled bytes a row, which TMA fetches or a warp copies.
struct Box {
  uint64_t cache_policy;
  uint16_t fetched_bytes;  // 0 if it is copied
  OuterMask outer;
  bool k_major;
  // From K or the free axis to the map's coordinates. 1 where two codes share a byte.
  uint8_t inner_shift, row_shift;
  uint8_t rows, pitch_shift;  // in shared memory, rows are 2^pitch_shift bytes apart

  struct Corner {
    uint32_t inner, row;
  };

  JAXGEMM_HOST_DEVICE bool is_copied() const { return fetched_bytes == 0; }
  JAXGEMM_HOST_DEVICE Corner corner(uint32_t free, uint32_t k) const {
    return {(k_major ? k : free) >> inner_shift, (k_major ? free : k) >> row_shift};
  }
  // Where the swizzle puts the byte that is `offset` into an unswizzled box.
  JAXGEMM_HOST_DEVICE uint32_t swizzled(uint32_t offset) const {
    return offset ^ (offset >> 3 & ((1u << pitch_shift) - kVectorBytes));
  }
};

// Like Rows, but in bits, since a row of 4-bit codes may start within a byte.
struct BitRows {
  uint64_t first[2];  // of it and its twin
  int64_t pitch, length;
  OuterStrides outer;
  uint32_t count, unit;  // the unit is that of a box's inner coordinate
};

// The scale or the zero. Strides are in elements.
struct ScaleSource {
  TwinnedTensor tensor;
  uint32_t element_shift;  // from elements to bytes
  int64_t fine_stride, coarse_stride;
  OuterStrides outer;
};

// The table of scales in each stage: lines across the coarse axis, of entries along the fine one.
// One of the two is K, and the other the tile's rows.
struct TableParams {
  ScaleSource scale, zero;
  FastDivmod fine_block;
  uint32_t fine_size, coarse_size;
  bool in_vectors;      // four neighbours on the fine axis are one aligned load
  uint32_t line_shift;  // from pairs of entries to lines
  uint32_t quads;       // pairs of entries in a stage; 0 if there is no table
};

// The scales or the zeros of a stage, where TMA fetches them as they lie: lines of a tile's rows.
struct ScaleBox {
  uint16_t bytes;  // 0 if there are none
  DType type;
  OuterMask outer;
};

// Each line of parameters costs a cache miss when a block first reads it, so what it needs to start
// comes first, and close together.
struct MixedLoaderParams {
  Box codes, wide;
  ScaleBox scales, zeros;   // for Widening::kPacked
  FastDivmod coarse_block;  // see TableParams
  uint32_t step_bytes;      // of the wide operand
  uint32_t k;
  uint8_t granule_shift;  // from the coarse axis to lines
  DType code_type;
  CodeForm form;
  uint8_t form_index;
  bool stages_by_hand;  // the staging warps have work

  OuterIndexer outer;
  BitRows code_rows, wide_rows;
  TableParams table;  // for Widening::kAny
  CUtensorMap wide_map, code_maps[2], scale_maps[2], zero_maps[2];
};

struct MixedEpilogueParams : EpilogueParams {
  bool in_aligned_pairs;  // see stores_aligned_pairs
  bool transposed;        // a tile's rows are the result's columns
  // That which multiplies the sum, along the tile's rows.
  ScaleSource scale;
  OuterIndexer scale_outer;  // `outer` counts the slices of K too, if they go to the workspace
  FastDivmod scale_block;
  uint32_t last_scaled_row;  // the workspace has more, since it rounds their count up

  JAXGEMM_HOST_DEVICE uint32_t tile_rows() const { return transposed ? n() : m(); }
};

static_assert(StreamOrder::kRows == kMixedRows && StreamOrder::kStepUnit == kMixedSliceSteps);

struct MixedParams {
  StageLayout stages;
  MixedOrder order;
  MixedLoaderParams loader;
  MixedEpilogueParams epilogue;
};

}  // namespace jaxgemm
