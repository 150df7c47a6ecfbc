// What the host hands to each block of a mixed-input kernel.
#pragma once

#include "codes/params.h"
#include "sm90/params.h"

namespace jaxgemm {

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

static_assert(StreamOrder::kRows == kMixedRows && StreamOrder::kStepUnit == kMixedSliceSteps);

struct MixedParams {
  StageLayout stages;
  MixedOrder order;
  MixedLoaderParams loader;
  SumScale sum_scale;
  EpilogueParams epilogue;
};

}  // namespace jaxgemm
