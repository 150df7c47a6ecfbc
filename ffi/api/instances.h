// The table of kernel instances.
#pragma once

#include <span>

#include "plan/kernel_spec.h"

namespace jaxgemm {

inline constexpr char kReferenceKernel[] = "sm75_simt_reference_align1";

std::span<const KernelSpec> kernels_for(Kind kind);

}  // namespace jaxgemm
