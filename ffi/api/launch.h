// Loads and starts kernels. Everything here throws CudaError on failure.
#pragma once

#include <cuda_runtime_api.h>

#include "plan/plan.h"

namespace jaxgemm {

struct SplitParams;

// All the kernels of a plan. `workspace` holds plan.workspace.bytes(), aligned to 16.
void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, cudaStream_t stream);

void launch_reference(const MatrixView& view, cudaStream_t stream);
void launch_direct(const Plan& plan, const MatrixView& view, cudaStream_t stream);
// Copies each operand whose address differs between the two views.
void launch_padding(const KernelSpec& kernel, const MatrixView& from, const MatrixView& to,
                    cudaStream_t stream);
// The same for a kernel that wants K-major operands, which it also transposes.
void launch_repacking(const MatrixView& from, const MatrixView& to, cudaStream_t stream);
// Notes the lines of f32 a and b, and then repacks them as two terms. The notes must start as
// zeros.
void launch_splitting(const MatrixView& from, const MatrixView& to, const SplitParams& split,
                      cudaStream_t stream);
void launch_group_table(const Plan& plan, const MatrixView& view, const MatrixView& output,
                        uintptr_t workspace, cudaStream_t stream);
// Adds up the slices that are the result of `partials`, and finishes `view`'s product with them.
void launch_finish(const Plan& plan, const MatrixView& partials, const MatrixView& view,
                   cudaStream_t stream);

// Everything that a plan for that kind of product can launch on the current GPU, if a and b are
// stored in these types.
void load_kernels(Kind kind, DType a, DType b);

void load_reference();
void load_direct(DType dtype);
void load_padding();
void load_repacking();
void load_group_table();
void load_finish();

// A product finds its first tile before it waits for the kernel before it, which may write an
// index.
inline bool may_start_early(const MatrixView& view) { return !view.is_stacked(); }

}  // namespace jaxgemm
