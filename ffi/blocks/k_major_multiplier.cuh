// WgmmaMainloop's instructions for tf32, 8-bit integers, and fp8 in its short accumulator.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/k_major_params.h"
#include "blocks/unroll.cuh"
#include "ptx/wgmma_k_major.cuh"

namespace jaxgemm {

inline constexpr int kInstructionBytes = 32;

template <Arithmetic kArithmetic, int kTypes, int kColumns, class Sums>
__device__ __forceinline__ void multiply_step(Sums& sums, ptx::WgmmaDescriptor a,
                                              ptx::WgmmaDescriptor b, bool accumulate) {
  constexpr TypePair kPair{kTypes};
#pragma unroll
  for (int k = 0; k < kSwizzleBytes; k += kInstructionBytes) {
    ptx::wgmma_k_major<kColumns, kPair.type(kA, kArithmetic), kPair.type(kB, kArithmetic)>(
        sums, a.plus(k).bits(), b.plus(k).bits(), accumulate || k > 0);
  }
}

// Its form is the tile's panels and the operands' types.
template <TileConfig kTile>
class KMajorMultiplier {
 public:
  __device__ explicit KMajorMultiplier(const KMajorParams& params) : params_(params) {}

  __device__ __forceinline__ void take(Accumulators<kTile>& acc) {
    if constexpr (kSumsIntegers) {
#pragma unroll
      for (int i = 0; i < kIntegers; ++i) ptx::pin(integers_[i] = __float_as_uint(acc.sums[0][i]));
    } else {
      acc.pin();
    }
  }

  __device__ __forceinline__ void give_back(Accumulators<kTile>& acc) {
    if constexpr (kSumsIntegers) {
#pragma unroll
      for (int i = 0; i < kIntegers; ++i) {
        ptx::pin(integers_[i]);
        acc.sums[0][i] = __uint_as_float(integers_[i]);
      }
    } else {
      acc.pin();
    }
  }

  template <class Body>
  __device__ __forceinline__ void with_form(const Tile& tile, Body body) const {
    // The widest tile of the usual types comes last, and so is tried first.
    with_constant<0, kTile.b_panels() * kPairs>(
        tile.panels() * kPairs - 1 - params_.form.types.index, body);
  }

  template <int kForm>
  __device__ __forceinline__ void multiply(Accumulators<kTile>& acc, ptx::WgmmaDescriptor a,
                                           ptx::WgmmaDescriptor b, bool accumulate) {
    constexpr int kTypes = kPairs - 1 - kForm % kPairs, kPanels = kForm / kPairs + 1;
    if constexpr (kSumsIntegers) {
      multiply_step<kTile.arithmetic, kTypes, kPanels * kPanel>(integers_, a, b, accumulate);
    } else {
      multiply_step<kTile.arithmetic, kTypes, kPanels * kPanel>(acc.sums[0], a, b, accumulate);
    }
  }

 private:
  static_assert(kTile.slabs() == 1);
  static constexpr bool kSumsIntegers = kTile.arithmetic == Arithmetic::kInt8;
  static constexpr int kPairs = kTile.element_bytes() == 1 ? TypePair::kCount : 1;
  static constexpr int kIntegers = kSumsIntegers ? Accumulators<kTile>::kPerSlab : 1;

  const KMajorParams& params_;
  uint32_t integers_[kIntegers];  // the accumulators, in the type that wgmma demands
};

}  // namespace jaxgemm
