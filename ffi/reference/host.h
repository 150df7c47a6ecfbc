#pragma once

#include "problem/matrix_view.h"

namespace jaxgemm {

// Computes a product of any kind whose buffers are in the host's memory, for tests without a GPU.
void compute_on_host(const MatrixView& view);

}  // namespace jaxgemm
