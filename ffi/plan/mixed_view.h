// A MatrixView as a mixed-input kernel sees it.
#pragma once

#include "plan/matrix_view.h"
#include "plan/mixed_config.h"

namespace jaxgemm {

struct MixedView {
  // The view must have a narrow operand, and outlive this.
  explicit MixedView(const MatrixView& view);

  const MatrixView& view;
  Role narrow, wide;
  const Axis &rows, &columns, &k;  // of a tile
  DType code_type, wide_type;
  CodeStorage storage;
  bool scales_the_sum;  // the scale is the same along K, and waits for the epilogue
  ScaleMath math;
  // A line of the table has an entry for each pair of k, and serves a run of rows. Otherwise it has
  // one for each pair of rows, and serves a run of K.
  bool table_along_k;

  // The axis across the table's lines.
  const Axis& coarse_axis() const { return table_along_k ? rows : k; }
  // The longest run of it, up to `most`, that never crosses the edge of a block.
  int granule(int most) const;
  bool has_table(const MixedConfig& config) const {
    return math != ScaleMath::kNone || config.widening == Widening::kPacked;
  }
  int table_lines(const MixedConfig& config) const;
  int line_entries(const MixedConfig& config) const {
    return (table_along_k ? config.stage_k() : kMixedRows) / 2;
  }
  int code_bytes(const MixedConfig& config) const {
    return kMixedRows * config.stage_k() * bits_of(code_type) / 8;
  }
};

}  // namespace jaxgemm
