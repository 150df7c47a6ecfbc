#pragma once

#include "blocks/mixed_params.h"
#include "plan/mixed_view.h"
#include "plan/plan.h"

namespace jaxgemm {

// Empty unless the product is one skinny matrix, whose start is a large part of its time.
HeadStartParams make_head_start(const Plan& plan, const MixedView& mixed);

}  // namespace jaxgemm
