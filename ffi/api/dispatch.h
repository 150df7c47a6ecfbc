// From a product to its launches: the list of kernels, the cached plan, and its passes.
#pragma once

#include "api/presplit.h"

namespace jaxgemm {

// Of every family.
const Kernels& kernels_for(Kind kind);

// The planner's choice among all kernels, remembered, since a handler runs on every eager call.
// Throws std::invalid_argument, with each kernel's reason, if there is none.
Plan cached_plan(const MatrixView& view, const Device& device, const Request& request);

// Likewise, and it reads the presplit operand if it can. Otherwise that is taken out of `presplit`.
Plan cached_plan(const MatrixView& view, const Device& device, const Request& request,
                 Presplit& presplit);

// All the passes of a plan. `workspace` holds plan.workspace.bytes(), aligned to 16. This and the
// next throw CudaError.
void launch(const Plan& plan, const MatrixView& view, uintptr_t workspace, CUstream_st* stream,
            const Presplit& presplit = {});

// Everything that a plan for that kind of product can launch on the current GPU, if a and b are
// stored in these types.
void load_kernels(Kind kind, DType a, DType b);

}  // namespace jaxgemm
