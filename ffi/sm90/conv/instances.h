// Hopper's convolution kernels.
#pragma once

#include "core/tile_config.h"

namespace jaxgemm {

constexpr TileConfig conv_tile(int m, int widest, Schedule schedule, Loader loader = Loader::kTma) {
  return {m, widest, schedule, loader, Arithmetic::k16Bit, Ragged::kNone, true};
}

// Each is compiled for f16 and bf16, and for both layouts of the filter.
inline constexpr TileConfig kConvInstances[] = {
    conv_tile(128, 256, Schedule::kCooperative),
    conv_tile(128, 192, Schedule::kPingPong),
    conv_tile(256, 64, Schedule::kPingPong),
    conv_tile(64, 128, Schedule::kSolo),
    conv_tile(64, 128, Schedule::kSolo, Loader::kGathering),
};

}  // namespace jaxgemm
