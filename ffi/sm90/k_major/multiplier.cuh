// WgmmaMainloop's instructions for tf32, 8-bit integers, and fp8 in its short accumulator.
#pragma once

#include "device/unroll.cuh"
#include "epilogue/accumulators.cuh"
#include "ptx/wgmma_k_major.cuh"
#include "sm90/k_major/params.h"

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
      for_each_pair(acc,
                    [](uint32_t& integer, float sum) { ptx::pin(integer = __float_as_uint(sum)); });
    } else {
      acc.pin();
    }
  }

  __device__ __forceinline__ void give_back(Accumulators<kTile>& acc) {
    if constexpr (kSumsIntegers) {
      for_each_pair(acc, [](uint32_t& integer, float& sum) {
        ptx::pin(integer);
        sum = __uint_as_float(integer);
      });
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
#pragma unroll
    for (int slab = 0; slab < kTile.slabs(); ++slab, a = a.plus(kPanelBytes)) {
      if constexpr (kSumsIntegers) {
        multiply_step<kTile.arithmetic, kTypes, kPanels * kPanel>(integers_[slab], a, b,
                                                                  accumulate);
      } else {
        multiply_step<kTile.arithmetic, kTypes, kPanels * kPanel>(acc.sums[slab], a, b, accumulate);
      }
    }
  }

 private:
  static constexpr bool kSumsIntegers = kTile.arithmetic == Arithmetic::kInt8;
  static constexpr int kPairs = kTile.element_bytes() == 1 ? TypePair::kCount : 1;
  static constexpr int kIntegers = kSumsIntegers ? Accumulators<kTile>::kPerSlab : 1;

  template <class Body>
  __device__ __forceinline__ void for_each_pair(Accumulators<kTile>& acc, Body body) {
#pragma unroll
    for (int slab = 0; slab < kTile.slabs(); ++slab) {
#pragma unroll
      for (int i = 0; i < kIntegers; ++i) body(integers_[slab][i], acc.sums[slab][i]);
    }
  }

  const KMajorParams& params_;
  uint32_t integers_[kTile.slabs()][kIntegers];  // the accumulators, in the type that wgmma demands
};

}  // namespace jaxgemm
