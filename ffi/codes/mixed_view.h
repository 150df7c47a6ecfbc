// A MatrixView as one mixed-input kernel sees it.
#pragma once

#include <bit>
#include <numeric>

#include "codes/mixed_config.h"
#include "problem/matrix_view.h"

namespace jaxgemm {

struct MixedView {
  // The view must have a narrow operand, and outlive this.
  MixedView(const MatrixView& view, const MixedConfig& config);

  const MatrixView& view;
  MixedConfig config;
  Role narrow, wide;
  const Axis &rows, &columns, &k;  // of a tile
  DType code_type, wide_type;
  bool scales_the_sum;  // the scale is the same along K, and waits for the epilogue
  CodeForm form;

  // Whether the mainloop needs the scale, or the zero.
  bool stages(Role role) const {
    return view.tensors[role].present && (role == kZero || !scales_the_sum);
  }
  // Whether the wide type holds every code minus its zero.
  bool subtracts_exactly() const;
  // Among the kernel's common forms, or past their end.
  int form_index() const {
    const auto forms = common_forms(config);
    return std::ranges::find(forms, form) - forms.begin();
  }
  bool has_common_form() const { return form_index() < std::ssize(common_forms(config)); }
  // The axis across the lines of a stage's scales.
  const Axis& coarse_axis() const { return form.table_along_k ? rows : k; }
  int64_t coarse_block() const {
    return coarse_axis().has_scales() ? coarse_axis().block : kMaxDimension;
  }
  // The longest run of it, up to `most`, that never crosses the edge of a block.
  int granule(int most) const {
    return coarse_axis().has_scales() ? std::gcd<int64_t>(coarse_axis().block, most) : most;
  }

  // The rest is of a stage.
  int coarse_length() const { return form.table_along_k ? kMixedRows : config.stage_k(); }
  // From the coarse axis to lines.
  int granule_shift() const { return std::countr_zero<uint32_t>(granule(coarse_length())); }
  int table_lines() const {
    if (form.math == ScaleMath::kNone || config.reads_own_scales()) return 0;
    return coarse_length() / granule(coarse_length());
  }
  int line_entries() const { return (form.table_along_k ? config.stage_k() : kMixedRows) / 2; }
  int code_bytes() const { return kMixedRows * config.stage_k() * bits_of(code_type) / 8; }
  int table_bytes() const {
    if (config.widening == Widening::kPacked) return box_bytes(kScale) + box_bytes(kZero);
    return table_lines() * line_entries() * kEntryBytes;
  }
  // Of the scales or the zeros, where they are fetched as they lie.
  int box_bytes(Role role) const {
    return stages(role) ? table_lines() * kMixedRows * bytes_of(view.tensors[role].dtype) : 0;
  }
};

}  // namespace jaxgemm
