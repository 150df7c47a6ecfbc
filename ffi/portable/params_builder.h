#pragma once

#include "plan/plan.h"
#include "portable/params.h"

namespace jaxgemm {

// `input` says where a and b are, and `output` where the epilogue puts their product.
ThreadblockParams make_threadblock_params(const Plan& plan, const MatrixView& input,
                                          const MatrixView& output, uintptr_t workspace);

}  // namespace jaxgemm
