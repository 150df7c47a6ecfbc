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
    {128, 128, Schedule::kPingPong, Loader::kTma},
    {64, 128, Schedule::kSolo, Loader::kTma},
    {128, 128, Schedule::kCooperative, Loader::kRealigning},
    {64, 128, Schedule::kSolo, Loader::kRealigning},
};

inline constexpr char kReferenceKernel[] = "sm75_simt_reference_align1";

std::span<const KernelSpec> all_kernels();

}  // namespace jaxgemm
