// Which types each tensor of a problem may have.
#pragma once

#include "problem/problem.h"

namespace jaxgemm {

// The buffers as tensors, with a packed one under its codes' type. Throws std::invalid_argument.
Tensors typed_tensors(const LabelledBuffers& buffers, const Encoding& encoding);

// Throws std::invalid_argument unless the precision and the epilogue suit the types.
void check_arithmetic(const Problem& problem);

}  // namespace jaxgemm
