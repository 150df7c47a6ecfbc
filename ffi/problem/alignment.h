// How well each tensor of a problem is aligned, judged on its own.
#pragma once

#include <string>

#include "problem/matrix_view.h"

namespace jaxgemm {

// The largest of 16, 8, 4, 2 and 1 bytes that divides the base address and every stride but the
// one along `inner`. The result's row length counts too, since its stores must not overhang.
int alignment_class(const MatrixView& view, Role role, const Axis& inner);

// What keeps the tensor from 16-byte alignment, and how to avoid it. Empty if nothing does.
std::string describe_misalignment(const MatrixView& view, Role role, const Axis& inner);

}  // namespace jaxgemm
