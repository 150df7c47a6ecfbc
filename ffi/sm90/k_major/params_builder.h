#pragma once

#include "plan/plan.h"
#include "sm90/k_major/params.h"

namespace jaxgemm {

// Where the notes and flags of split f32 lie in the workspace.
SplitParams make_split_params(const Plan& plan, const MatrixView& view, uintptr_t workspace);

// It encodes tensor maps, and throws CudaError.
KMajorParams make_k_major_params(const Plan& plan, const MatrixView& input,
                                 const MatrixView& output, uintptr_t workspace);

SwappedParams make_swapped_params(const Plan& plan, const MatrixView& input,
                                  const MatrixView& output, uintptr_t workspace);

}  // namespace jaxgemm
