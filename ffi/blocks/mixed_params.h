// What the host hands to each block of a mixed-input kernel.
#pragma once

#include "blocks/params.h"
#include "plan/mixed_config.h"
#include "plan/mixed_forms.h"

namespace jaxgemm {

// An operand as boxes of up to 128 swizzled bytes a row, which TMA fetches or a warp copies.
struct BoxParams {
  CUtensorMap map;
  uint64_t cache_policy;
  uint32_t outer_mask[kOuterAxes];  // 0 where it is broadcast, else all ones
  uint32_t fetched_bytes;           // of a box; 0 if it is copied
  bool k_major;
  // From K or the free axis to the map's coordinates. 1 where two codes share a byte.
  uint32_t inner_shift, row_shift;
  uint32_t box_rows, pitch_shift;  // in shared memory, rows are 2^pitch_shift bytes apart

  // For the copier, in bits, since a row of 4-bit codes may start within a byte.
  uint64_t first_bit;
  int64_t pitch_bits, row_bits;
  OuterStrides outer_bits;
  uint32_t rows, unit_bits;  // the unit of the map's inner coordinate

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

// The scale or the zero. Strides are in elements.
struct ScaleSource {
  Tensor tensor;
  uint32_t element_shift;  // from elements to bytes
  int64_t fine_stride, coarse_stride;
  OuterStrides outer;
};

// The table of scales in each stage: lines across the coarse axis, of entries along the fine one.
// One of the two is K, and the other the tile's rows.
struct TableParams {
  ScaleSource scale, zero;
  FastDivmod fine_block, coarse_block;
  uint32_t fine_size, coarse_size;
  bool in_vectors;         // four neighbours on the fine axis are one aligned load
  uint32_t granule_shift;  // from the coarse axis to lines
  uint32_t line_shift;     // from pairs of entries to lines
  uint32_t quads;          // pairs of entries in a stage; 0 if there is no table
};

// The scales or the zeros of a stage, where TMA fetches them as they lie: lines of a tile's rows.
struct ScaleBoxParams {
  CUtensorMap map;
  uint32_t outer_mask[kOuterAxes], line_mask;  // 0 where it is broadcast, else all ones
  uint32_t bytes;                              // 0 if there are none
  DType type;
};

struct MixedLoaderParams {
  BoxParams codes, wide;
  ScaleBoxParams scales,
      zeros;  // for Widening::kPacked, which reads only blocks and granules of `table`
  TableParams table;
  OuterIndexer outer;
  // Each stage of the wide operand is one box, whose last coordinate counts steps.
  bool has_deep_boxes;
  uint32_t step_bytes;  // of the wide operand
  uint32_t k;
  DType code_type;
  CodeForm form;
  uint8_t form_index;
  bool stages_by_hand;  // the staging warps have work
};

struct MixedEpilogueParams : EpilogueParams {
  bool transposed;  // a tile's rows are the result's columns
  // That which multiplies the sum, along the tile's rows.
  ScaleSource scale;
  OuterIndexer scale_outer;  // `outer` counts the slices of K too, if they go to the workspace
  FastDivmod scale_block;

  JAXGEMM_HOST_DEVICE uint32_t tile_rows() const { return transposed ? n() : m(); }
};

// Cache lines that each block will want first. They are only a hint, and take few steps to find.
struct HeadStartParams {
  static constexpr int kMostRepeats = 4;

  struct Lines {
    uintptr_t address;
    uint32_t span;
    uint32_t quotient_bytes, remainder_bytes;  // of the block's number over `blocks`
    uint32_t pitch, repeat_bytes;
    uint16_t rows, repeats;
  };

  FastDivmod blocks;
  Lines lines[kGroupWarps];  // the codes, the wide operand, the scales and the zeros
};

struct MixedParams {
  HeadStartParams head_start;
  MixedLoaderParams loader;
  MixedEpilogueParams epilogue;
  TileOrder order;
  StageLayout stages;
};

}  // namespace jaxgemm
