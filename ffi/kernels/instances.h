// The one table of kernel instances. Host-only, so the planner can read it without CUDA.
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

inline constexpr char kReferenceKernel[] = "sm75_simt_reference_align1";

std::span<const KernelSpec> all_kernels();

}  // namespace jaxgemm
