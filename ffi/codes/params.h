// What every mixed-input kernel is told of a narrow operand, its scales and its zeros.
#pragma once

#include "codes/mixed_view.h"
#include "device/matrices.h"

namespace jaxgemm {

// The outer axes along which a tensor is not broadcast.
struct OuterMask {
  uint8_t bits;

  JAXGEMM_HOST_DEVICE uint32_t operator()(const OuterIndex& index, int axis) const {
    return bits >> axis & 1 ? index.at[axis] : 0;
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

// A scale that is the same along K, and so multiplies the sums of each of a tile's rows.
struct SumScale {
  ScaleSource source;
  FastDivmod block;
  uint32_t last_row;

  JAXGEMM_HOST_DEVICE bool is_present() const { return source.tensor.present; }
  JAXGEMM_HOST_DEVICE uintptr_t matrix(uint32_t member, const OuterIndex& outer) const {
    return source.tensor.address_of(member) + (source.outer.offset(outer) << source.element_shift);
  }
  // Within a matrix. Past the edge it repeats.
  JAXGEMM_HOST_DEVICE int64_t index(uint32_t row) const {
    return block(min_of(row, last_row)).quotient * source.fine_stride;
  }
};

OuterMask mask_of(const MatrixView& view, Role role);
BitRows make_bit_rows(const MatrixView& view, Role role);
TableParams make_table(const MixedView& mixed);
ScaleBox make_scale_box(const MixedView& mixed, Role role);
SumScale make_sum_scale(const MixedView& mixed);

}  // namespace jaxgemm
