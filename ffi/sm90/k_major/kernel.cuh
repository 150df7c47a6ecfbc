// A product of tf32, 8-bit or split f32 operands, with their scales and its whole epilogue.
// Needs: sm_90a; A, B and D with a unit stride. A solo tile takes A and B as they come; the others
//        need them aligned to 16 bytes and K-major, except for a swapped tile's B.
#pragma once

#include "core/entry_points.h"
#include "sm90/block.cuh"
#include "sm90/k_major/byte_finisher.cuh"
#include "sm90/k_major/fp8_mainloop.cuh"
#include "sm90/k_major/instances.h"
#include "sm90/k_major/producer.cuh"
#include "sm90/k_major/split_f32.cuh"
#include "sm90/k_major/swapped_mainloop.cuh"
#include "sm90/swapped_block.cuh"

namespace jaxgemm {

template <int kInstance, bool kIsBare = false>
inline constexpr TileConfig kKMajorTile = [] {
  TileConfig tile = kKMajorInstances[kInstance];
  return tile.is_bare = kIsBare, tile;
}();

template <int kInstance, bool kIsBare = false>
__global__ void __launch_bounds__(kKMajorTile<kInstance>.threads(),
                                  kKMajorTile<kInstance>.most_blocks_per_sm())
    sm90_k_major(const __grid_constant__ KMajorParams params) {
  constexpr TileConfig kTile = kKMajorTile<kInstance, kIsBare>;
  using Producer = KMajorProducer<kTile>;
  if constexpr (kTile.swaps_operands) {
    run_swapped_block<kTile, Producer, SwappedMainloop, ByteFinisher<kTile.transposed(), true>>(
        params);
  } else if constexpr (kTile.splits_f32()) {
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

struct KMajorKernels {
  static constexpr int kCount = std::size(kKMajorInstances);

  template <int kInstance>
  static void enter() {
    enter_kernel({"k_major", kInstance}, sm90_k_major<kInstance>);
    if constexpr (kKMajorTile<kInstance>.is_grouped())
      enter_kernel({.family = "k_major", .instance = kInstance, .is_bare = true},
                   sm90_k_major<kInstance, true>);
  }
};

}  // namespace jaxgemm
