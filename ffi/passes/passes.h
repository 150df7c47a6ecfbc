// The launches around a product. `view` is the problem as it was asked, and the Launch has it as
// the product sees it. Everything here throws CudaError on failure.
#pragma once

#include "plan/workspace.h"

namespace jaxgemm {

// Copies each operand whose address differs between `view` and the launch's input.
void launch_padding(const MatrixView& view, const Launch& launch);
// The same for a kernel that wants K-major operands, which it also transposes.
void launch_repacking(const MatrixView& view, const Launch& launch);
// Notes the lines of f32 a and b, and then repacks them as two terms.
void launch_splitting(const MatrixView& view, const Launch& launch);
void launch_group_table(const MatrixView& view, const Launch& launch);
// Adds up the slices that are the launch's output, and finishes `view`'s product with them.
void launch_finish(const MatrixView& view, const Launch& launch);

void load_padding();
void load_repacking();  // and splitting
void load_group_table();
void load_finish();

}  // namespace jaxgemm
