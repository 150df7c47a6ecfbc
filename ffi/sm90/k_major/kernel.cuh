// A product of tf32, 8-bit or split f32 operands, with their scales and its whole epilogue.
// Needs: sm_90a; A, B and D with a unit stride. A solo tile takes A and B as they come; the others
//        need them K-major and aligned to 16 bytes.
#pragma once

#include <type_traits>

#include "sm90/block.cuh"
#include "sm90/k_major/byte_finisher.cuh"
#include "sm90/k_major/fp8_mainloop.cuh"
#include "sm90/k_major/instances.h"
#include "sm90/k_major/producer.cuh"
#include "sm90/k_major/split_finisher.cuh"
#include "sm90/k_major/split_mainloop.cuh"

namespace jaxgemm {

template <int kInstance>
inline constexpr TileConfig kKMajorTile = kKMajorInstances[kInstance];

template <int kInstance>
__global__ void __launch_bounds__(kKMajorTile<kInstance>.threads(),
                                  kKMajorTile<kInstance>.most_blocks_per_sm())
    sm90_k_major(const __grid_constant__ KMajorParams params) {
  constexpr TileConfig kTile = kKMajorTile<kInstance>;
  using Producer = KMajorProducer<kTile>;
  if constexpr (kTile.splits_f32()) {
    run_block<kTile, Producer, SplitMainloop<kTile>, SplitFinisher<kTile>>(params);
  } else if constexpr (kTile.promotes()) {
    run_block<kTile, Producer, Fp8Mainloop<kTile>, ByteFinisher<kTile>>(params);
  } else {
    using Finisher =
        std::conditional_t<kTile.element_bytes() == 1, ByteFinisher<kTile>, PlainFinisher>;
    run_block<kTile, Producer,
              WgmmaMainloop<kTile, KMajorMultiplier<kTile>, PanelTransposer<kTile>>, Finisher>(
        params);
  }
}

}  // namespace jaxgemm
