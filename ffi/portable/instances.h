// The geometry of a threadblock kernel, shared by the planner and the kernel's templates.
//
// These kernels run on every GPU. A block takes one tile, and all its warps both load and multiply.
#pragma once

#include "codes/mixed_config.h"
#include "core/device.h"
#include "core/dtype.h"

namespace jaxgemm {

enum class WarpOperation { kMma, kWmma, kSimt, kDp4a };

struct Extent {
  int m, n;
};

struct ThreadblockConfig {
  int architecture;
  WarpOperation operation;
  DType type, sum_type;  // `type` is that of a and b, or of the wide one
  Extent tile;
  int depth;  // of a stage, in elements
  Extent warp;
  int blocks_per_sm;  // that its registers must allow
  Codes codes = Codes::kNone;
  Extent wmma = {16, 16};

  // Or else on the codes' way into shared memory.
  JAXGEMM_HOST_DEVICE constexpr bool widens_in_registers() const { return codes > Codes::kAny; }
  // Its tile is too narrow to share out. So several warps take the same part of it, each with its
  // own share of a stage's K.
  JAXGEMM_HOST_DEVICE constexpr int warp_slices() const {
    return widens_in_registers() ? depth / kTileK : 1;
  }
  JAXGEMM_HOST_DEVICE constexpr int warp_columns() const { return tile.n / warp.n; }
  JAXGEMM_HOST_DEVICE constexpr int warps() const {
    return tile.m / warp.m * warp_columns() * warp_slices();
  }
  JAXGEMM_HOST_DEVICE constexpr int threads() const { return warps() * kWarpThreads; }
  // With cp.async. Otherwise operands pass through registers, into two stages.
  JAXGEMM_HOST_DEVICE constexpr bool is_multistage() const { return architecture >= kAmpere; }
  JAXGEMM_HOST_DEVICE constexpr int most_stages() const { return is_multistage() ? 4 : 2; }
  // Whether it has the registers for an inner loop over the stages whose copies need no care.
  JAXGEMM_HOST_DEVICE constexpr bool has_steady_loop() const {
    return is_multistage() && type != DType::kF32 && (codes == Codes::kNone || warp.n <= 16);
  }
  JAXGEMM_HOST_DEVICE constexpr bool uses_tensor_cores() const {
    return operation <= WarpOperation::kWmma;
  }
  constexpr Precision precision() const {
    if (sum_type == DType::kF16) return Precision::kF16;
    return type == DType::kF32 && uses_tensor_cores() ? Precision::kTf32 : Precision::kFull;
  }
  JAXGEMM_HOST_DEVICE constexpr MixedConfig mixed() const {
    return {tile.n, depth / kTileK, widens_in_registers() ? Widening::kPacked : Widening::kAny};
  }

  // Without tensor cores, a stage holds 32-bit words: an f32, or four int8 along K.
  JAXGEMM_HOST_DEVICE constexpr int word_lines() const {
    return operation == WarpOperation::kDp4a ? depth / 4 : depth;
  }
  // Of an operand's stage, with the padding that keeps its lines off each other's banks.
  JAXGEMM_HOST_DEVICE constexpr int operand_bytes(int free) const {
    if (!uses_tensor_cores()) return word_lines() * (4 * free + kVectorBytes);
    return free * (depth * bytes_of(type) + (operation == WarpOperation::kWmma) * kVectorBytes);
  }
  // A stage holds the operand that gives the rows, the other one, and any scales and zeros.
  JAXGEMM_HOST_DEVICE constexpr int columns_offset() const {
    if (!widens_in_registers()) return operand_bytes(tile.m);
    return tile.m * depth / (codes == Codes::kPacked ? 2 : 1);
  }
  JAXGEMM_HOST_DEVICE constexpr int scales_offset() const {
    return columns_offset() + operand_bytes(tile.n);
  }

  // A warp's sums leave through shared memory, a slab of rows at a time. The pitch is in sums.
  JAXGEMM_HOST_DEVICE constexpr int slab_rows() const { return wmma.m > 16 ? wmma.m : 16; }
  JAXGEMM_HOST_DEVICE constexpr int slab_pitch() const { return warp.n + 8; }
  JAXGEMM_HOST_DEVICE constexpr int slab_bytes() const {
    return slab_rows() * slab_pitch() * bytes_of(sum_type);
  }
};

// A block's shared memory, in bytes. The slabs take the place of the stages once K is done.
struct ThreadblockMemory {
  unsigned stages, stage_bytes;
  unsigned running_sums;  // where the sums of earlier slices wait, if they are added serially
  unsigned bytes;
};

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
