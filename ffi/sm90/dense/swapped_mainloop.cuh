// The mainloop of a swapped tile of 16-bit operands. wgmma takes a panel of b as its 64 rows, and
// is as wide as a has rows.
#pragma once

#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

// Its form is the width, and the layout of b.
template <TileConfig kSums, DType kType>
class SwappedMultiplier {
 public:
  __device__ explicit SwappedMultiplier(const DenseParams& params) : b_(params.loader.b) {}

  __device__ void take(Accumulators<kSums>& acc) const { acc.pin(); }
  __device__ void give_back(Accumulators<kSums>& acc) const { acc.pin(); }

  __device__ __forceinline__ void with_form(const Tile& tile, auto body) const {
    with_constant<2, 2 * kSums.widest / kWarpRows + 2>(
        2 * tile.columns / kWarpRows + !b_.is_k_major, body);
  }

  template <int kForm>
  __device__ __forceinline__ void multiply(Accumulators<kSums>& acc, ptx::WgmmaDescriptor b,
                                           ptx::WgmmaDescriptor a, bool accumulate) const {
    multiply_halves<kForm / 2 * kWarpRows, kType, Major(kForm % 2), Major::kK>(acc, b, a,
                                                                               accumulate);
  }

 private:
  const OperandParams& b_;
};

struct NoPreparer {
  __device__ NoPreparer(const LoaderParams&, uint32_t) {}
  __device__ void prepare(const Pipeline&, const Tile&) const {}
};

template <TileConfig kTile, DType kType>
class HalfSwappedMainloop {
  static constexpr TileConfig kSums = kTile.transposed();

 public:
  __device__ HalfSwappedMainloop(const DenseParams& params, StageDescriptors first, uint32_t warp,
                                 StageReleaser<kTile.loader> releaser)
      : mainloop_(params, first.swapped(warp / kGroupWarps), warp, releaser) {}

  __device__ __forceinline__ void run(Accumulators<kSums>& acc, Pipeline& pipeline,
                                      const Tile& tile) {
    mainloop_.start(acc, pipeline, tile.steps, tile, [](uint32_t) {});
    mainloop_.finish(acc);
  }

 private:
  WgmmaMainloop<kSums, SwappedMultiplier<kSums, kType>, NoPreparer> mainloop_;
};

}  // namespace jaxgemm
