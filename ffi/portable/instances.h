#pragma once

#include "portable/config.h"

namespace jaxgemm {

namespace threadblock_instances {

using enum DType;
using enum WarpOperation;

// Architecture, operation, type, type of the sums, tile, depth, a warp's tile, blocks to an SM.
// Layouts and alignments are set at launch. Those of an architecture lie together.
inline constexpr ThreadblockConfig kThreadblockInstances[] = {
    {kAmpere, kMma, kBF16, kF32, {128, 256}, 64, {64, 64}, 1},
    {kAmpere, kMma, kBF16, kF32, {128, 128}, 64, {64, 64}, 2},
    {kAmpere, kMma, kBF16, kF32, {64, 64}, 64, {32, 32}, 3},
    {kAmpere, kMma, kF16, kF32, {128, 256}, 64, {64, 64}, 1},
    {kAmpere, kMma, kF16, kF32, {128, 128}, 64, {64, 64}, 2},
    {kAmpere, kMma, kF16, kF32, {64, 64}, 64, {32, 32}, 3},
    {kAmpere, kMma, kF16, kF16, {128, 128}, 64, {64, 64}, 2},
    {kAmpere, kMma, kF32, kF32, {128, 128}, 32, {64, 64}, 2},
    {kAmpere, kMma, kF32, kF32, {64, 64}, 32, {32, 32}, 3},
    {kAmpere, kMma, kI8, kI32, {128, 128}, 128, {64, 64}, 2},
    {kAmpere, kMma, kI8, kI32, {64, 64}, 128, {32, 32}, 3},

    {kAmpere, kMma, kBF16, kF32, {128, 16}, 256, {64, 16}, 2, Codes::kPacked},
    {kAmpere, kMma, kBF16, kF32, {128, 64}, 128, {64, 64}, 2, Codes::kPacked},
    {kAmpere, kMma, kBF16, kF32, {128, 16}, 256, {64, 16}, 1, Codes::kBytes},
    {kAmpere, kMma, kBF16, kF32, {128, 64}, 128, {64, 64}, 2, Codes::kBytes},
    {kAmpere, kMma, kBF16, kF32, {128, 32}, 64, {32, 32}, 2, Codes::kAny},
    {kAmpere, kMma, kBF16, kF32, {128, 128}, 64, {64, 32}, 1, Codes::kAny},
    {kAmpere, kMma, kF16, kF32, {128, 16}, 256, {64, 16}, 2, Codes::kPacked},
    {kAmpere, kMma, kF16, kF32, {128, 64}, 128, {64, 64}, 2, Codes::kPacked},
    {kAmpere, kMma, kF16, kF32, {128, 16}, 256, {64, 16}, 1, Codes::kBytes},
    {kAmpere, kMma, kF16, kF32, {128, 64}, 128, {64, 64}, 2, Codes::kBytes},
    {kAmpere, kMma, kF16, kF32, {128, 32}, 64, {32, 32}, 2, Codes::kAny},
    {kAmpere, kMma, kF16, kF32, {128, 128}, 64, {64, 32}, 1, Codes::kAny},

    {kTuring, kMma, kF16, kF32, {128, 128}, 64, {64, 32}, 1},
    {kTuring, kMma, kF16, kF32, {64, 64}, 64, {32, 32}, 2},
    {kTuring, kMma, kI8, kI32, {128, 128}, 128, {64, 32}, 1},
    {kTuring, kMma, kF16, kF32, {128, 16}, 256, {64, 16}, 1, Codes::kPacked},
    {kTuring, kMma, kF16, kF32, {128, 16}, 128, {64, 16}, 2, Codes::kBytes},
    {kTuring, kMma, kF16, kF32, {128, 32}, 64, {32, 32}, 2, Codes::kAny},
    {kTuring, kMma, kF16, kF32, {128, 128}, 64, {64, 32}, 1, Codes::kAny},

    {kTuring, kWmma, kF16, kF32, {128, 128}, 32, {64, 64}, 2, Codes::kNone, {16, 16}},
    {kTuring, kWmma, kF16, kF32, {128, 128}, 32, {64, 64}, 2, Codes::kNone, {32, 8}},
    {kTuring, kWmma, kF16, kF32, {128, 128}, 32, {64, 64}, 2, Codes::kNone, {8, 32}},
    {kTuring, kWmma, kF16, kF16, {128, 128}, 32, {64, 64}, 2, Codes::kNone, {16, 16}},
    {kTuring, kWmma, kF16, kF16, {128, 128}, 32, {64, 64}, 2, Codes::kNone, {32, 8}},
    {kTuring, kWmma, kF16, kF16, {128, 128}, 32, {64, 64}, 2, Codes::kNone, {8, 32}},
    {kTuring, kWmma, kF16, kF16, {64, 64}, 32, {32, 32}, 3, Codes::kNone, {16, 16}},

    {kTuring, kSimt, kF32, kF32, {128, 128}, 8, {64, 64}, 2},
    {kTuring, kSimt, kF32, kF32, {64, 64}, 8, {32, 32}, 4},
    {kTuring, kSimt, kF32, kF32, {32, 128}, 16, {32, 32}, 4},
    {kTuring, kSimt, kBF16, kF32, {128, 128}, 16, {64, 64}, 2},
    {kTuring, kSimt, kBF16, kF32, {64, 64}, 16, {32, 32}, 4},
    {kTuring, kSimt, kF16, kF32, {64, 64}, 16, {32, 32}, 4},
    {kTuring, kDp4a, kI8, kI32, {128, 128}, 32, {64, 64}, 2},
};

}  // namespace threadblock_instances

using threadblock_instances::kThreadblockInstances;

}  // namespace jaxgemm
