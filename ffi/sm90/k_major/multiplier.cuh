// WgmmaMainloop's parts for tf32, 8-bit integers, and fp8 in its short accumulator.
#pragma once

#include "epilogue/accumulators.cuh"
#include "passes/panels.cuh"
#include "ptx/tma.cuh"
#include "sm90/k_major/params.h"
#include "sm90/roles.cuh"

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

  __device__ __forceinline__ void with_form(const Tile& tile, auto body) const {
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

  __device__ __forceinline__ void for_each_pair(Accumulators<kTile>& acc, auto body) {
#pragma unroll
    for (int slab = 0; slab < kTile.slabs(); ++slab) {
#pragma unroll
      for (int i = 0; i < kIntegers; ++i) body(integers_[slab][i], acc.sums[slab][i]);
    }
  }

  const KMajorParams& params_;
  uint32_t integers_[kTile.slabs()][kIntegers];  // the accumulators, in the type that wgmma demands
};

// Prepares a mainloop's stages.
template <TileConfig kTile>
class PanelTransposer {
 public:
  __device__ PanelTransposer(const LoaderParams& params, uint32_t) : params_(params) {}

  __device__ __forceinline__ void prepare(const Pipeline& pipeline, const Tile& tile) const {
    if constexpr (kTile.transposes_panels()) {
      static_assert(kTile.a_panels() == 1 && kTile.consumer_groups() == 1);
      if (params_.a.is_k_major && params_.b.is_k_major) return;
      const ptx::NamedBarrier barrier = NamedBarriers<kTile>::stage();
      // An MN-major a is a whole panel, and so lies just before those of b.
      const int end = params_.b.is_k_major ? 0 : tile.panels();
#pragma unroll 1
      for (int panel = params_.a.is_k_major ? 0 : -1; panel < end; ++panel) {
        transpose_panel<kTile.element_bytes()>(pipeline.b_address() + panel * kPanelBytes,
                                               threadIdx.x % kGroupThreads, barrier);
      }
      ptx::fence_async_proxy();
      barrier.sync();
    }
  }

 private:
  const LoaderParams& params_;
};

}  // namespace jaxgemm
