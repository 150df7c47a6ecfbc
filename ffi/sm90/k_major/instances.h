// Hopper's kernels for the types that wgmma reads K-major only.
#pragma once

#include "core/tile_config.h"

namespace jaxgemm {

inline constexpr TileConfig kSwappedTile{.m = 64,
                                         .widest = 64,
                                         .schedule = Schedule::kSolo,
                                         .loader = Loader::kTma,
                                         .arithmetic = Arithmetic::kFp8,
                                         .swaps_operands = true,
                                         .reads_fragments = true};

// The operands' layouts, and which of the 8-bit types each has, are set at launch.
inline constexpr TileConfig kKMajorInstances[] = {
    {128, 256, Schedule::kCooperative, Loader::kTma, Arithmetic::kTf32},
    {64, 128, Schedule::kSolo, Loader::kTma, Arithmetic::kTf32},
    {128, 256, Schedule::kCooperative, Loader::kTma, Arithmetic::kInt8},
    {128, 192, Schedule::kPingPong, Loader::kTma, Arithmetic::kInt8},
    {64, 128, Schedule::kSolo, Loader::kTma, Arithmetic::kInt8},
    {128, 256, Schedule::kCooperative, Loader::kTma, Arithmetic::kFp8},
    {128, 192, Schedule::kCooperative, Loader::kTma, Arithmetic::kFp8},
    {64, 128, Schedule::kSolo, Loader::kTma, Arithmetic::kFp8},
    {128, 256, Schedule::kCooperative, Loader::kTma, Arithmetic::kFastFp8},
    {64, 128, Schedule::kSolo, Loader::kTma, Arithmetic::kFastFp8},
    {128, 128, Schedule::kCooperative, Loader::kTma, Arithmetic::kSplitF32},
    {128, 192, Schedule::kCooperative, Loader::kTma, Arithmetic::kFp8, Ragged::kRows},
    {64, 128, Schedule::kSolo, Loader::kTma, Arithmetic::kFp8, Ragged::kRows},
    kSwappedTile,
    {128, 256, Schedule::kCooperative, Loader::kTma, Arithmetic::kTf32, Ragged::kRows},
    {64, 128, Schedule::kSolo, Loader::kTma, Arithmetic::kTf32, Ragged::kRows},
    {128, 256, Schedule::kCooperative, Loader::kTma, Arithmetic::kInt8, Ragged::kRows},
    {64, 128, Schedule::kSolo, Loader::kTma, Arithmetic::kInt8, Ragged::kRows},
};

}  // namespace jaxgemm
