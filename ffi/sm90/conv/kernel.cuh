// A 2-D convolution of 16-bit NHWC images, as an implicit product with no im2col buffer.
// Tile:  pixels of one phase, by output channels. K runs over the phase's taps and their channels.
// Needs: sm_90a; the TMA loader, x and w aligned to 16 bytes and a window within its limits.
#pragma once

#include "core/entry_points.h"
#include "sm90/block.cuh"
#include "sm90/conv/gathering_loader.cuh"
#include "sm90/conv/instances.h"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {

template <int kInstance>
inline constexpr TileConfig kConvTile = kConvInstances[kInstance];

template <DType kType, Major kFilterMajor, int kInstance>
__global__ void __launch_bounds__(kConvTile<kInstance>.threads(),
                                  kConvTile<kInstance>.most_blocks_per_sm())
    sm90_conv(const __grid_constant__ ConvParams params) {
  constexpr TileConfig kTile = kConvTile<kInstance>;
  if constexpr (kTile.loader == Loader::kTma) {
    run_block<kTile, TmaLoader<kTile, TapFetcher<kTile, kFilterMajor>>,
              WgmmaMainloop<kTile, TapMultiplier<kTile, kType, kFilterMajor>, GatherFence<kTile>>>(
        params);
  } else {
    run_block<kTile, GatheringLoader<kTile, kFilterMajor>,
              WgmmaMainloop<kTile, HalfMultiplier<kTile, kType, Major::kK, kFilterMajor>,
                            GatherFence<kTile>>>(params);
  }
}

struct ConvKernels {
  static constexpr int kInstances = std::size(kConvInstances), kCount = 4 * kInstances;

  template <int kIndex>
  static void enter() {
    constexpr int kInstance = kIndex % kInstances, kForm = kIndex / kInstances;
    constexpr DType kType = kForm / 2 ? DType::kBF16 : DType::kF16;
    constexpr Major kFilterMajor = Major(kForm % 2);
    enter_kernel({"conv", kInstance, kType, Major::kK, kFilterMajor},
                 sm90_conv<kType, kFilterMajor, kInstance>);
  }
};

}  // namespace jaxgemm
