#pragma once

#include "plan/family.h"

namespace jaxgemm {

// Of every family.
const Kernels& kernels_for(Kind kind);

}  // namespace jaxgemm
