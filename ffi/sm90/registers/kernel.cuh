// A product of 16-bit or tf32 operands, of which one goes through registers, with all of its
// epilogue but a gate. So tf32 needs no transposed copy of that operand, and with B in registers a
// tile may have any multiple of 16 rows.
// Needs: sm_90a; A and B aligned to 16 bytes, and the other one K-major; D with a unit stride.
#pragma once

#include "core/entry_points.h"
#include "sm90/block.cuh"
#include "sm90/registers/instances.h"
#include "sm90/registers/mainloop.cuh"
#include "sm90/swapped_block.cuh"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {

template <int kInstance>
inline constexpr TileConfig kRegisterTile = kRegisterInstances[kInstance].tile();

template <TileConfig kTile>
struct SwappedLoader : MatrixLoader<kTile, Major::kK, Major::kMN> {
  static __device__ void run(const DenseParams& params, Pipeline& pipeline, Place place) {
    with_constant<0, 2>(!params.loader.b.is_k_major, [&](auto major) JAXGEMM_INLINE {
      MatrixLoader<kTile, Major::kK, Major(int{major})>::run(params, pipeline, place);
    });
  }
};

template <int kInstance, DType kType>
__global__ void __launch_bounds__(kRegisterTile<kInstance>.threads(),
                                  kRegisterTile<kInstance>.most_blocks_per_sm())
    sm90_registers(const __grid_constant__ DenseParams params) {
  constexpr TileConfig kTile = kRegisterTile<kInstance>;
  using Mainloop = RegisterMainloop<kTile, kType>;
  if constexpr (kTile.swaps_operands()) {
    run_swapped_block<kTile, SwappedLoader<kTile>, Mainloop>(params);
  } else {
    run_block<kTile, MatrixLoader<kTile, Major::kMN, Major::kK>, Mainloop>(params);
  }
}

struct RegisterKernels {
  static constexpr int kCount = std::size(kRegisterInstances);

  template <int kInstance>
  static void enter() {
    enter_kernel({"registers", kInstance},
                 sm90_registers<kInstance, kRegisterInstances[kInstance].dtype>);
  }
};

}  // namespace jaxgemm
