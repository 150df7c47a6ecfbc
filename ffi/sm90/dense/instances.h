// Hopper's kernels for 16-bit operands.
#pragma once

#include "core/tile_config.h"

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
  kRealigningSolo,
  kSwapped  // is not among them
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

// For a K-major a. The layout of b is set at launch, and each plan has its own height.
inline constexpr TileConfig kSwappedDenseTile{.m = 256,
                                              .widest = 128,
                                              .schedule = Schedule::kCooperative,
                                              .loader = Loader::kTma,
                                              .swaps_operands = true};
inline constexpr ClusterShape kSwappedClusters[] = {{1, 1}, {1, 2}, {2, 1}};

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

}  // namespace jaxgemm
