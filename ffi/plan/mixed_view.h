// A MatrixView as a mixed-input kernel sees it.
#pragma once

#include "plan/matrix_view.h"
#include "plan/mixed_config.h"
#include "plan/mixed_forms.h"

namespace jaxgemm {

struct MixedView {
  // The view must have a narrow operand, and outlive this.
  explicit MixedView(const MatrixView& view);

  const MatrixView& view;
  Role narrow, wide;
  const Axis &rows, &columns, &k;  // of a tile
  DType code_type, wide_type;
  bool scales_the_sum;  // the scale is the same along K, and waits for the epilogue
  CodeForm form;

  // Whether the mainloop needs the scale, or the zero.
  bool stages(Role role) const {
    return view.tensors[role].present && (role == kZero || !scales_the_sum);
  }
  // Among the common forms, or past their end.
  int form_index(const MixedConfig& config) const;
  // The axis across the lines of a stage's scales.
  const Axis& coarse_axis() const { return form.table_along_k ? rows : k; }
  // The longest run of it, up to `most`, that never crosses the edge of a block.
  int granule(int most) const;
  int table_lines(const MixedConfig& config) const;
  int line_entries(const MixedConfig& config) const {
    return (form.table_along_k ? config.stage_k() : kMixedRows) / 2;
  }

  // Of a stage.
  int code_bytes(const MixedConfig& config) const {
    return kMixedRows * config.stage_k() * bits_of(code_type) / 8;
  }
  int table_bytes(const MixedConfig& config) const;
  // Of the scales or the zeros, where they are fetched as they lie.
  int box_bytes(const MixedConfig& config, Role role) const;
};

}  // namespace jaxgemm
