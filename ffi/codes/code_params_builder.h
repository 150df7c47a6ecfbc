// What every mixed-input kernel is told of a narrow operand, its scales and its zeros.
#pragma once

#include "codes/mixed_params.h"
#include "codes/mixed_view.h"

namespace jaxgemm {

OuterMask mask_of(const MatrixView& view, Role role);
BitRows make_bit_rows(const KernelSpec& kernel, const MatrixView& view, Role role);
TableParams make_table(const MixedView& mixed);
ScaleBox make_scale_box(const MixedView& mixed, Role role);
// Absent unless the scale waits for the epilogue.
ScaleSource make_sum_scale(const MixedView& mixed);

}  // namespace jaxgemm
