// The geometry of a mixed-input kernel, shared by the planner and the kernel's templates.
//
// The narrow operand is always wgmma's register operand. So a tile's rows are its free axis, and
// the tile's columns are that of the wide operand, whichever of a and b each is.
#pragma once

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

// The sums of a swapped fp8 tile lie as those of this one do, and so take the same epilogue.
inline constexpr MixedConfig kSwappedSums{kPanel, 2, Widening::kAny};

}  // namespace jaxgemm
