#pragma once

#include "plan/kernel_spec.h"

namespace jaxgemm {

// The entry point of one instance. Each type has its own source file, so they build in parallel.
template <DType kType, bool kGrouped>
const void* sm90_dense_entry(const KernelSpec& kernel);

}  // namespace jaxgemm
