// The table of kernel instances, with k_major_instances.h. Host-only, so the planner can read it
// without CUDA.
#pragma once

#include <span>

#include "plan/kernel_spec.h"

namespace jaxgemm {

// Each is compiled for f16 and bf16 in all four operand layouts.
inline constexpr TileConfig kDenseInstances[] = {
    {128, 256, Schedule::kCooperative, Loader::kTma},
    {128, 128, Schedule::kCooperative, Loader::kTma},
    {128, 192, Schedule::kPingPong, Loader::kTma},
    {64, 128, Schedule::kSolo, Loader::kTma},
    {128, 128, Schedule::kCooperative, Loader::kRealigning},
    {64, 128, Schedule::kSolo, Loader::kRealigning},
};

// Indices into kDenseInstances.
enum Instance {
  kWideCooperative,
  kCooperative,
  kPingPong,
  kSolo,
  kRealigningCooperative,
  kRealigningSolo
};

// A tile's width and its cluster are set at launch, so these multiply the names but not the code.
struct Variant {
  Instance instance;
  int tile_n;
  ClusterShape cluster;
  bool also_padded = false;  // it has a twin that takes misaligned operands by padding them
};

// Each is the fastest on some shapes.
inline constexpr Variant kDenseVariants[] = {
    {kWideCooperative, 256, {2, 1}, true},
    {kWideCooperative, 256, {1, 1}},
    {kWideCooperative, 224, {1, 2}},
    {kWideCooperative, 192, {2, 1}},
    {kWideCooperative, 192, {1, 1}, true},
    {kWideCooperative, 160, {1, 1}, true},
    {kCooperative, 128, {2, 1}, true},
    {kCooperative, 128, {1, 1}, true},
    {kPingPong, 192, {2, 1}, true},
    {kPingPong, 192, {1, 2}, true},
    {kPingPong, 128, {2, 1}, true},
    {kPingPong, 128, {1, 2}, true},
    {kPingPong, 128, {1, 1}},
    {kSolo, 128, {1, 1}, true},
    {kSolo, 128, {2, 1}, true},
    {kSolo, 128, {1, 2}},
    {kSolo, 64, {1, 1}, true},
    {kSolo, 64, {2, 1}},
    {kSolo, 64, {1, 2}},
    {kSolo, 32, {1, 1}},
    {kRealigningCooperative, 128, {1, 1}},
    {kRealigningCooperative, 64, {1, 1}},
    {kRealigningSolo, 128, {1, 1}},
    {kRealigningSolo, 64, {1, 1}},
};

// Those of grouped products, compiled apart: for ragged rows with either layout of the weights, and
// with the TMA loader for a ragged K.
inline constexpr Variant kGroupedVariants[] = {
    {kWideCooperative, 256, {1, 1}, true},
    {kWideCooperative, 192, {1, 1}, true},
    {kWideCooperative, 128, {1, 1}},
    {kPingPong, 192, {1, 2}},
    {kPingPong, 128, {1, 2}, true},
    {kSolo, 128, {1, 1}, true},
    {kSolo, 64, {1, 1}},
    {kRealigningCooperative, 128, {1, 1}},
    {kRealigningSolo, 128, {1, 1}},
};

// The ragged axis of a grouped product is never the one with unit stride.
constexpr Ragged ragged_axis_of(Major a_major) {
  return a_major == Major::kK ? Ragged::kRows : Ragged::kDepth;
}

constexpr bool is_compiled(Instance instance, Ragged ragged, Major b_major) {
  if (ragged == Ragged::kNone) return true;
  return std::ranges::count(kGroupedVariants, instance, &Variant::instance) > 0 &&
         (ragged == Ragged::kRows ||
          (b_major == Major::kMN && kDenseInstances[instance].loader == Loader::kTma));
}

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

namespace threadblock_instances {

using enum DType;
using enum WarpOperation;

// Architecture, operation, type, type of the sums, tile, depth, a warp's tile, blocks to an SM.
// Layouts and alignments are set at launch.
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

inline constexpr char kReferenceKernel[] = "sm75_simt_reference_align1";

std::span<const KernelSpec> kernels_for(Kind kind);

}  // namespace jaxgemm
