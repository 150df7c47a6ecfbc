// Hopper's kernels that read one operand into registers.
#pragma once

#include "core/dtype.h"
#include "core/tile_config.h"

namespace jaxgemm {

struct RegisterInstance {
  DType dtype;
  int m, n;
  InRegisters operand;
  Ragged ragged = Ragged::kNone;

  constexpr TileConfig tile() const {
    return {.m = m,
            .widest = n,
            .schedule = n == kPanel ? Schedule::kSolo : Schedule::kCooperative,
            .loader = Loader::kTma,
            .arithmetic = dtype == DType::kF32 ? Arithmetic::kTf32 : Arithmetic::k16Bit,
            .ragged = ragged,
            .in_registers = operand};
  }
};

// The layout of a b in registers is set at launch.
inline constexpr RegisterInstance kRegisterInstances[] = {
    {DType::kBF16, 256, 128, InRegisters::kB},
    {DType::kF16, 256, 128, InRegisters::kB},
    {DType::kF32, 128, 64, InRegisters::kB},
    {DType::kF32, 256, 128, InRegisters::kB},
    {DType::kF32, 256, 128, InRegisters::kB, Ragged::kRows},
    {DType::kF32, 128, 256, InRegisters::kA},
};

}  // namespace jaxgemm
