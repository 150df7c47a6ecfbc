#pragma once

#include "plan/kernel_spec.h"

namespace jaxgemm {

const void* sm90_k_major_entry(const KernelSpec& kernel);

}  // namespace jaxgemm
