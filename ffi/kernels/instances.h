// The one table of kernel instances. Host-only, so the planner can read it without CUDA.
#pragma once

#include <span>

#include "plan/kernel_spec.h"

namespace jaxgemm {

// Each is compiled for f16 and bf16 in all four operand layouts.
inline constexpr TileConfig kDenseTiles[] = {
    {128, 256, 4, Schedule::kCooperative}, {128, 192, 4, Schedule::kCooperative},
    {128, 128, 6, Schedule::kCooperative}, {128, 192, 4, Schedule::kPingPong},
    {128, 128, 6, Schedule::kPingPong},    {64, 256, 4, Schedule::kPingPong},
    {64, 128, 8, Schedule::kPingPong},     {64, 64, 12, Schedule::kPingPong},
};

// The cluster is set at launch, so these multiply the names but not the code.
inline constexpr ClusterShape kDenseClusters[] = {{1, 1}, {2, 1}, {1, 2}};

inline constexpr char kReferenceKernel[] = "sm75_simt_reference_align1";

std::span<const KernelSpec> all_kernels();

}  // namespace jaxgemm
