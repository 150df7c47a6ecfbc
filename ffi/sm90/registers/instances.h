// Hopper's kernels that read one tf32 operand into registers.
#pragma once

#include "core/tile_config.h"

namespace jaxgemm {

// A swapped tile has b in registers, whose layout is set at launch. Any other has an M-major a.
constexpr TileConfig register_tile(int m, int n, bool is_swapped, Ragged ragged = Ragged::kNone) {
  return {.m = m,
          .widest = n,
          .schedule = n == kPanel ? Schedule::kSolo : Schedule::kCooperative,
          .loader = Loader::kTma,
          .arithmetic = Arithmetic::kTf32,
          .ragged = ragged,
          .swaps_operands = is_swapped,
          .reads_fragments = true};
}

inline constexpr TileConfig kRegisterInstances[] = {
    register_tile(128, 64, true),
    register_tile(256, 128, true),
    register_tile(256, 128, true, Ragged::kRows),
    register_tile(128, 256, false),
};

}  // namespace jaxgemm
