#pragma once

#include "blocks/threadblock/params.h"
#include "plan/plan.h"

namespace jaxgemm {

// `input` says where a and b are, and `output` where the epilogue puts their product.
ThreadblockParams make_threadblock_params(const Plan& plan, const MatrixView& input,
                                          const MatrixView& output, uintptr_t workspace);

}  // namespace jaxgemm
