// A 2-D convolution of 16-bit NHWC images, as an implicit product with no im2col buffer.
// Tile:  pixels of one phase, by output channels. K runs over the phase's taps and their channels.
// Needs: sm_90a; the TMA loader, x and w aligned to 16 bytes and a window within its limits.
#include <utility>

#include "sm90/block.cuh"
#include "sm90/conv/gathering_loader.cuh"
#include "sm90/conv/instances.h"
#include "sm90/conv/kernel.h"
#include "sm90/conv/taps.cuh"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {
namespace {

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

template <DType kType>
const void* entry_of_type(const KernelSpec& kernel) {
  return [&]<int... kInstances>(std::integer_sequence<int, kInstances...>) {
    const void* entries[][2] = {
        {reinterpret_cast<const void*>(&sm90_conv<kType, Major::kK, kInstances>),
         reinterpret_cast<const void*>(&sm90_conv<kType, Major::kMN, kInstances>)}...};
    return entries[kernel.instance][kernel.b_major == Major::kMN];
  }(std::make_integer_sequence<int, std::size(kConvInstances)>{});
}

}  // namespace

const void* sm90_conv_entry(const KernelSpec& kernel) {
  return kernel.dtype == DType::kF16 ? entry_of_type<DType::kF16>(kernel)
                                     : entry_of_type<DType::kBF16>(kernel);
}

}  // namespace jaxgemm
