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

struct MixedVariant {
  int tile_n;
  ClusterShape cluster;
};

// Each goes with the instances of its kind: skinny up to a panel, and wide past that.
inline constexpr MixedVariant kMixedVariants[] = {
    {8, {1, 1}},   {16, {1, 1}},  {32, {1, 1}},  {64, {1, 1}},  {128, {1, 1}},
    {192, {1, 1}}, {256, {1, 1}}, {128, {2, 1}}, {192, {2, 1}}, {256, {2, 1}},
};

}  // namespace jaxgemm
