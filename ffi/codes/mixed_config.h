// The geometry of a mixed-input kernel, shared by the planner and the kernel's templates.
//
// The narrow operand is always wgmma's register operand. So a tile's rows are its free axis, and
// the tile's columns are that of the wide operand, whichever of a and b each is.
#pragma once

#include <span>

#include "core/tile_config.h"

namespace jaxgemm {

inline constexpr int kMixedRows = 2 * kPanel;
// A team of two warpgroups holds a tile.
inline constexpr int kTeamWarps = kMixedRows / kWarpRows;
// Slices of K are whole rounds of every instance's mainloop.
inline constexpr int kMixedSliceSteps = 4;
// The least run of K, or of rows, that can share one line of a stage's scales.
inline constexpr int kLeastGranule = 32;
// An entry of a table of scales serves two neighbours.
inline constexpr int kEntryBytes = 16;
// The producer's warps after the first take the stages in turn, for all that TMA cannot fetch.
inline constexpr int kStagingWarps = kGroupWarps - 1;

enum class Widening {
  kAny,     // every code, storage, scale and alignment
  kPacked,  // 4-bit codes packed along K, whose scales TMA can fetch
};

// The narrow operands that a kernel takes. They always give the tile's rows.
enum class Codes {
  kNone,
  kAny,
  // These two with scales as Widening::kPacked takes them.
  kPacked,
  kBytes,
};

// What a group's scale multiplies.
enum class Scaling {
  kWeights,  // each of them, before it is rounded to the wide type
  // The f32 sums of each batch of steps, which is cheaper where there are few columns. The even
  // and the odd rounds are added up apart, so that two teams can share them.
  kSums,
};

struct MixedConfig {
  int widest, stage_steps;
  Widening widening;
  Scaling scaling = Scaling::kWeights;

  JAXGEMM_HOST_DEVICE constexpr TileConfig tile() const {
    return {kMixedRows, widest, Schedule::kCooperative, Loader::kTma};
  }
  // Widening is bound by instruction latency unless each scheduler has four warps.
  JAXGEMM_HOST_DEVICE constexpr int teams() const { return scaling == Scaling::kSums ? 2 : 1; }
  // Whether its consumers load scales and zeros themselves, so that stages hold none.
  JAXGEMM_HOST_DEVICE constexpr bool reads_own_scales() const {
    return widening == Widening::kAny && scaling == Scaling::kSums;
  }
  JAXGEMM_HOST_DEVICE constexpr int threads() const {
    return (kGroupWarps + teams() * kTeamWarps) * kWarpThreads;
  }
  // One of a single panel has few columns, and is bound by memory or by widening.
  JAXGEMM_HOST_DEVICE constexpr bool is_skinny() const { return widest <= kPanel; }
  JAXGEMM_HOST_DEVICE constexpr int column_unit() const { return is_skinny() ? 8 : kColumnUnit; }
  // Where each width takes a loop for each form, that of 8 is not worth its code.
  JAXGEMM_HOST_DEVICE constexpr int narrowest() const { return reads_own_scales() ? 16 : 8; }
  JAXGEMM_HOST_DEVICE constexpr int stage_k() const { return stage_steps * kTileK; }
  // A round of the mainloop is two batches of steps, one for each of two sets of registers. With
  // more batches, ptxas serializes wgmma.
  JAXGEMM_HOST_DEVICE constexpr int batch_steps() const { return is_skinny() ? 2 : 1; }
  JAXGEMM_HOST_DEVICE constexpr int round_steps() const { return 2 * batch_steps(); }
  JAXGEMM_HOST_DEVICE constexpr int round_stages() const { return round_steps() / stage_steps; }
  // The ring nearest to `wanted` in which a barrier's parity is never mistaken: a staging warp must
  // visit each pass, and a stage must stay with one team.
  constexpr int usable_stages(int wanted) const {
    const int unit = teams() > 1 ? teams() * round_stages() : 1,
              least = round_up(kStagingWarps, unit);
    return wanted < least ? least : wanted / unit * unit;
  }
  JAXGEMM_HOST_DEVICE constexpr unsigned stages_of(unsigned steps) const {
    return round_up<unsigned>(steps, round_steps()) / stage_steps;
  }
};

// The cases that a mixed-input mainloop tells apart. Two warps cannot hide each other's branches,
// so the common ones have loops of their own.

enum class CodeStorage : uint8_t {
  kBytes,
  kPacked,   // see kRunCodes
  kNibbles,  // XLA's own 4-bit arrays: neighbours along the unit stride share a byte
};

enum class CodeKind : uint8_t { kInteger, kE2M1, kE4M3, kE5M2 };

// How a code's value takes its zero and its scale. It follows from the types and the Scaling.
enum class ScaleMath : uint8_t {
  kNone,
  kPairs,     // in the wide type, which holds the scale and the difference exactly
  kTwoTerms,  // likewise, with the scale as the sum of two
  kFloats,    // through f32
  kSums,      // it takes only its zero
};

struct CodeForm {
  CodeStorage storage;
  bool k_major;
  CodeKind kind;
  ScaleMath math;
  // A line of the table of scales has an entry for each pair of k, and serves a run of rows.
  // Otherwise it has one for each pair of rows, and serves a run of K.
  bool table_along_k = false;

  bool operator==(const CodeForm&) const = default;
};

// Those with their own loops in Widening::kAny. All others share one that branches.
inline constexpr CodeForm kSkinnyForms[] = {
    // Scales for each channel, or none.
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kBytes, true, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kBytes, false, CodeKind::kE4M3, ScaleMath::kNone},
    {CodeStorage::kBytes, true, CodeKind::kE4M3, ScaleMath::kNone},
    {CodeStorage::kNibbles, false, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kNibbles, true, CodeKind::kInteger, ScaleMath::kNone},
    // Groups and blocks.
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kPairs},
    {CodeStorage::kBytes, true, CodeKind::kE4M3, ScaleMath::kFloats},
};

// That kernel has no registers for the loop that branches, and takes no others.
inline constexpr CodeForm kSumScalingForms[] = {
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kSums},
    {CodeStorage::kBytes, true, CodeKind::kInteger, ScaleMath::kSums},
    {CodeStorage::kBytes, false, CodeKind::kE4M3, ScaleMath::kSums},
    {CodeStorage::kBytes, true, CodeKind::kE4M3, ScaleMath::kSums},
    {CodeStorage::kPacked, false, CodeKind::kInteger, ScaleMath::kSums},
};

// A wide tile hides more, and each of its loops is slow to compile.
inline constexpr CodeForm kWideForms[] = {
    {CodeStorage::kBytes, false, CodeKind::kInteger, ScaleMath::kNone},
    {CodeStorage::kBytes, true, CodeKind::kInteger, ScaleMath::kNone},
    // The backward product of packed groups.
    {CodeStorage::kPacked, true, CodeKind::kInteger, ScaleMath::kPairs, true},
};

constexpr std::span<const CodeForm> common_forms(const MixedConfig& config) {
  if (config.scaling == Scaling::kSums) return kSumScalingForms;
  if (config.is_skinny()) return kSkinnyForms;
  return kWideForms;
}

}  // namespace jaxgemm
