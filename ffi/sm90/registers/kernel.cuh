// A product of tf32 operands with all of its epilogue but a gate. One goes through registers, and
// so needs no transposed copy. Needs: sm_90a; A and B aligned to 16 bytes, and the other one
// K-major; D with a unit stride.
#pragma once

#include "core/entry_points.h"
#include "sm90/block.cuh"
#include "sm90/registers/instances.h"
#include "sm90/registers/mainloop.cuh"
#include "sm90/swapped_block.cuh"

namespace jaxgemm {

template <int kInstance>
inline constexpr TileConfig kRegisterTile = kRegisterInstances[kInstance];

template <int kInstance>
__global__ void __launch_bounds__(kRegisterTile<kInstance>.threads(),
                                  kRegisterTile<kInstance>.most_blocks_per_sm())
    sm90_registers(const __grid_constant__ DenseParams params) {
  constexpr TileConfig kTile = kRegisterTile<kInstance>;
  using Mainloop = RegisterMainloop<kTile>;
  if constexpr (kTile.swaps_operands) {
    run_swapped_block<kTile, SwappedLoader<kTile>, Mainloop>(params);
  } else {
    run_block<kTile, MatrixLoader<kTile, Major::kMN, Major::kK>, Mainloop>(params);
  }
}

struct RegisterKernels {
  static constexpr int kCount = std::size(kRegisterInstances);

  template <int kInstance>
  static void enter() {
    enter_kernel({"registers", kInstance}, sm90_registers<kInstance>);
  }
};

}  // namespace jaxgemm
