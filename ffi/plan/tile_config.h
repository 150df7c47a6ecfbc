// The geometry of a wgmma kernel, shared by the planner and the kernel's templates.
#pragma once

#include "plan/portable.h"

namespace jaxgemm {

// Operands move and multiply in panels of 64 x 64 elements: one TMA box, 128 bytes a row.
inline constexpr int kPanel = 64;
inline constexpr int kSwizzleBytes = 128;
inline constexpr int kPanelBytes = kPanel * kSwizzleBytes;
inline constexpr int kTileK = kPanel;
inline constexpr int kTileNLimit = 256;  // the widest wgmma

inline constexpr int kTmaAlignmentBytes = 16;
// A tensor map has five dimensions, and the matrix takes two.
inline constexpr int kOuterAxes = 3;

inline constexpr int kWarpThreads = 32;
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpThreads;
inline constexpr int kConsumerGroups = 2;
inline constexpr int kBlockThreads = (1 + kConsumerGroups) * kGroupThreads;

// Each consumer warp sends its 16 rows of the result through slots of its own.
inline constexpr int kWarpRows = kPanel / kGroupWarps;
inline constexpr int kSlotBytes = kWarpRows * kSwizzleBytes;
inline constexpr int kWarpSlots = 2;
inline constexpr int kStagingBytes = kConsumerGroups * kGroupWarps * kWarpSlots * kSlotBytes;

// Which axis of an operand has unit stride: the contracted one, or its m or n.
enum class Major { kK, kMN };

enum class Schedule {
  kCooperative,  // both consumer groups share each tile, half of its rows each
  kPingPong,     // each has tiles of its own, and stores one while the other multiplies
};

struct TileConfig {
  int m, n, stages;
  Schedule schedule;

  JAXGEMM_HOST_DEVICE constexpr int groups_per_tile() const {
    return schedule == Schedule::kCooperative ? kConsumerGroups : 1;
  }
  JAXGEMM_HOST_DEVICE constexpr int a_panels() const { return m / kPanel; }
  JAXGEMM_HOST_DEVICE constexpr int b_panels() const { return n / kPanel; }
  // The 64-row slabs of accumulators that one consumer group holds.
  JAXGEMM_HOST_DEVICE constexpr int slabs() const { return a_panels() / groups_per_tile(); }
  JAXGEMM_HOST_DEVICE constexpr int stage_bytes() const {
    return (a_panels() + b_panels()) * kPanelBytes;
  }
  // Each stage also has two 8-byte barriers.
  JAXGEMM_HOST_DEVICE constexpr int shared_bytes() const {
    return stages * (stage_bytes() + 16) + kStagingBytes;
  }
};

// Blocks of a cluster that lie along m share b by multicast, and those along n share a.
struct ClusterShape {
  int m = 1, n = 1;

  JAXGEMM_HOST_DEVICE constexpr int size() const { return m * n; }
};

}  // namespace jaxgemm
