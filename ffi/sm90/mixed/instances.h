// Hopper's kernels for a narrow operand against a 16-bit one.
#pragma once

#include "codes/mixed_config.h"

namespace jaxgemm {

// Each is compiled for f16 and bf16. Layouts and the narrow operand's type are set at launch.
inline constexpr MixedConfig kMixedInstances[] = {
    {32, 4, Widening::kPacked, Scaling::kSums},
    {64, 4, Widening::kPacked},
    {256, 2, Widening::kPacked},
    {32, 2, Widening::kAny, Scaling::kSums},
    {64, 2, Widening::kAny},
    {256, 2, Widening::kAny},
    {256, 1, Widening::kAny},
};

}  // namespace jaxgemm
