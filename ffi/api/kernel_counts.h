// How often the handlers have chosen each kernel, so that tests can tell which one ran.
#pragma once

#include <map>
#include <string>

#include "plan/kernel_spec.h"

namespace jaxgemm {

void count_choice(const KernelSpec& kernel);
// Leaves out kernels never chosen.
std::map<std::string, int64_t> kernel_counts();

}  // namespace jaxgemm
