// The geometry of a wgmma kernel, shared by the planner and the kernel's templates.
#pragma once

#include "core/portable.h"

namespace jaxgemm {

// Operands move in panels of 64 rows by 128 bytes of K, which is one TMA box.
inline constexpr int kPanel = 64;
inline constexpr int kSwizzleBytes = 128;
inline constexpr int kPanelBytes = kPanel * kSwizzleBytes;
inline constexpr int kTileK = kPanel;  // one step of a 16-bit mainloop
inline constexpr int kInstructionK = 16;
inline constexpr int kColumnUnit = 32;  // of a tile's width

// What TMA, cp.async and the widest loads need.
inline constexpr int kVectorBytes = 16;
inline constexpr int kRowPieces = kSwizzleBytes / kVectorBytes;
// A tensor map has five dimensions, and the matrix takes two.
inline constexpr int kOuterAxes = 3;

inline constexpr int kWarpThreads = 32;
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpThreads;

// Each consumer warp sends its 16 rows of the result through slots of its own.
inline constexpr int kWarpRows = kPanel / kGroupWarps;
inline constexpr int kSlotBytes = kWarpRows * kSwizzleBytes;
inline constexpr int kWarpSlots = 2;

// Where the 128-byte swizzle puts a row's 16-byte piece.
JAXGEMM_HOST_DEVICE constexpr unsigned swizzled_piece(unsigned row, unsigned piece) {
  return row * kSwizzleBytes + (piece ^ row % kRowPieces) * kVectorBytes;
}

// Which axis of an operand has unit stride: the contracted one, or its m or n.
enum class Major { kK, kMN };

enum class Schedule {
  kCooperative,  // two consumer groups share each tile, half of its rows each
  kPingPong,     // two groups have tiles of their own, and one stores while the other multiplies
  kSolo,         // one group, in a block small enough for an SM to hold two
};

enum class Loader {
  kTma,
  kRealigning,  // copies a misaligned operand in aligned pieces, and shifts it in shared memory
  kGathering,   // copies a convolution's operands in pieces as wide as their alignment
};

// How a dense kernel multiplies. wgmma reads all but 16-bit operands K-major only.
enum class Arithmetic {
  k16Bit,
  kTf32,
  kInt8,
  kFastFp8,
  // These two move the tensor cores' sums into f32 after each step.
  kFp8,
  kSplitF32,  // three products of two f16 terms
};

// The axis that a grouped product's sizes divide.
enum class Ragged : unsigned char {
  kNone,
  kRows,   // of a and of the result; each group has its own b
  kDepth,  // K; each group has its own result
};

// What is compiled in. Tiles may be narrower than `widest`, which is settled at launch.
struct TileConfig {
  int m, widest;
  Schedule schedule;
  Loader loader;
  Arithmetic arithmetic = Arithmetic::k16Bit;
  Ragged ragged = Ragged::kNone;
  bool convolves = false;
  // It finds the tile's transpose, with b as wgmma's 64 rows. So an instruction is only as wide as
  // a has rows.
  bool swaps_operands = false;
  // The operand that gives wgmma's rows goes through registers, and so may have either layout.
  bool reads_fragments = false;
  // Ragged rows are compiled with the epilogue and without, as its branches cost their short tiles.
  bool is_bare = false;

  JAXGEMM_HOST_DEVICE constexpr bool is_grouped() const { return ragged != Ragged::kNone; }
  // Whether the plan chooses its height, as `m` is only the most.
  JAXGEMM_HOST_DEVICE constexpr bool fits_height() const { return swaps_operands && m > kPanel; }
  // That of a swapped tile's sums.
  JAXGEMM_HOST_DEVICE constexpr TileConfig transposed() const {
    return {
        .m = widest, .widest = m, .schedule = schedule, .loader = loader, .swaps_operands = true};
  }
  JAXGEMM_HOST_DEVICE constexpr int row_unit() const { return fits_height() ? kWarpRows : 8; }
  // Whether a bare result is turned in shared memory, which then has room for the whole tile.
  JAXGEMM_HOST_DEVICE constexpr bool stages_transpose() const {
    return swaps_operands && !reads_fragments;
  }
  // Such a product has no gate.
  JAXGEMM_HOST_DEVICE constexpr bool is_plain() const { return is_grouped() || convolves; }
  JAXGEMM_HOST_DEVICE constexpr bool has_epilogue() const {
    return !has_uneven_depth() && !is_bare;
  }
  JAXGEMM_HOST_DEVICE constexpr bool has_uneven_depth() const {
    return ragged == Ragged::kDepth || convolves;
  }
  // Whether a block draws each next item from a counter, since the tiles are not equally long.
  JAXGEMM_HOST_DEVICE constexpr bool draws_items() const { return is_grouped() && holds_result(); }
  // Whether TMA gives zeros past the end of a group. A ragged K needs them, and rows draw less
  // power.
  JAXGEMM_HOST_DEVICE constexpr bool clips_groups() const {
    return is_grouped() && loader == Loader::kTma;
  }
  // Whether a consumer group sits out a tile that has no rows for it.
  JAXGEMM_HOST_DEVICE constexpr bool skips_empty_slabs() const {
    return ragged == Ragged::kRows && schedule == Schedule::kCooperative && loader == Loader::kTma;
  }
  JAXGEMM_HOST_DEVICE constexpr bool wants_k_major() const {
    return arithmetic != Arithmetic::k16Bit;
  }
  JAXGEMM_HOST_DEVICE constexpr bool promotes() const { return arithmetic >= Arithmetic::kFp8; }
  // With no registers for a whole step's sums, it takes one half of the tile after the other.
  JAXGEMM_HOST_DEVICE constexpr bool promotes_in_turn() const {
    return promotes() && widest == 256;
  }
  JAXGEMM_HOST_DEVICE constexpr bool splits_f32() const {
    return arithmetic == Arithmetic::kSplitF32;
  }
  JAXGEMM_HOST_DEVICE constexpr int element_bytes() const {
    return !wants_k_major() ? 2 : arithmetic == Arithmetic::kTf32 || splits_f32() ? 4 : 1;
  }
  JAXGEMM_HOST_DEVICE constexpr int depth() const { return kSwizzleBytes / element_bytes(); }
  // Only a tile that is bound by memory has the time to transpose its panels in shared memory.
  JAXGEMM_HOST_DEVICE constexpr bool transposes_panels() const {
    return wants_k_major() && schedule == Schedule::kSolo && !reads_fragments;
  }
  // With no registers for scales or a bias until its sums are done.
  JAXGEMM_HOST_DEVICE constexpr bool loads_vectors_late() const {
    return (wants_k_major() && schedule == Schedule::kPingPong) || promotes_in_turn();
  }
  // Whether it has the registers to keep a rounded result through the next tile's mainloop.
  JAXGEMM_HOST_DEVICE constexpr bool holds_result() const {
    return schedule == Schedule::kCooperative && loader == Loader::kTma && !promotes() &&
           !reads_fragments && !swaps_operands;
  }

  JAXGEMM_HOST_DEVICE constexpr int consumer_groups() const {
    return schedule == Schedule::kSolo ? 1 : 2;
  }
  JAXGEMM_HOST_DEVICE constexpr int groups_per_tile() const {
    return schedule == Schedule::kCooperative ? 2 : 1;
  }
  JAXGEMM_HOST_DEVICE constexpr int threads() const {
    return (1 + consumer_groups()) * kGroupThreads;
  }
  JAXGEMM_HOST_DEVICE constexpr int most_blocks_per_sm() const {
    return schedule == Schedule::kSolo ? 2 : 1;
  }
  JAXGEMM_HOST_DEVICE constexpr int a_panels() const { return m / kPanel; }
  JAXGEMM_HOST_DEVICE constexpr int b_panels() const { return widest / kPanel; }
  // The 64-row slabs of accumulators that one consumer group holds.
  JAXGEMM_HOST_DEVICE constexpr int slabs() const { return a_panels() / groups_per_tile(); }
  JAXGEMM_HOST_DEVICE constexpr int staging_bytes(int height) const {
    if (stages_transpose()) return height * b_panels() * kSwizzleBytes;
    return swaps_operands ? 0 : consumer_groups() * kGroupWarps * kWarpSlots * kSlotBytes;
  }
  // Ping-pong groups step over each other's stages, so their tiles must be equally deep.
  JAXGEMM_HOST_DEVICE constexpr bool shares_k_between_blocks() const {
    return schedule != Schedule::kPingPong && !is_plain();
  }
  // Summing slices of K in one block takes a second set of accumulators.
  JAXGEMM_HOST_DEVICE constexpr bool sums_slices_serially() const {
    if (is_plain() || reads_fragments || swaps_operands) return false;
    if (wants_k_major()) return arithmetic == Arithmetic::kTf32 && schedule == Schedule::kSolo;
    return schedule == Schedule::kCooperative && widest <= 128;
  }
};

// Blocks of a cluster that lie along m share b by multicast, and those along n share a.
struct ClusterShape {
  int m = 1, n = 1;

  JAXGEMM_HOST_DEVICE constexpr int size() const { return m * n; }
};

// The loaders, StageReleaser and TileOrder know of no larger ClusterShape than a pair.
inline constexpr int kMostSharers = 2;

}  // namespace jaxgemm
