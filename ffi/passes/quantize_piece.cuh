// The neighbouring elements that a thread holds between finding their scale and rounding them.
#pragma once

#include <type_traits>

#include "passes/fp8_rounding.h"
#include "ptx/memory.cuh"
#include "ptx/pair.cuh"

namespace jaxgemm {

// A word of one f32 or two 16-bit floats. Magnitudes compare as integers, so NaN is the largest.
template <DType kType>
struct FloatWord {
  static constexpr int kCount = 32 / bits_of(kType);
  using Element = std::conditional_t<kCount == 1, uint32_t, uint16_t>;

  static __device__ float value(uint32_t word, int index) {
    if constexpr (kCount == 1) {
      return __uint_as_float(word);
    } else {
      const float2 pair = ptx::Pair<kType>::to_floats(word);
      return index ? pair.y : pair.x;
    }
  }

  // An infinity counts as zero.
  static __device__ uint32_t magnitudes(uint32_t word) {
    if constexpr (kCount == 1) {
      return fabsf(__uint_as_float(word)) == INFINITY ? 0 : word & 0x7FFFFFFF;
    } else {
      using Native = typename ptx::Pair<kType>::Native;
      const uint32_t infinities = kType == DType::kF16 ? 0x7C007C00 : 0x7F807F80;
      return word & 0x7FFF7FFF &
             __hneu2_mask(__habs2(reinterpret_cast<const Native&>(word)),
                          reinterpret_cast<const Native&>(infinities));
    }
  }

  static __device__ uint32_t larger(uint32_t x, uint32_t y) {
    return kCount == 1 ? max(x, y) : __vmaxu2(x, y);
  }

  // The word's largest in each of its places. Such words compare as whole integers too.
  static __device__ uint32_t levelled(uint32_t word) {
    return kCount == 1 ? word : larger(word, word << 16 | word >> 16);
  }
};

// `present` counts the elements from the piece's first to the array's edge, and may be any number.
// If kAligned, a piece is whole or absent, and both addresses suit vector accesses.
template <DType kType, int kCount, bool kAligned>
struct QuantizePiece {
  using Word = FloatWord<kType>;
  static constexpr int kWords = kCount / Word::kCount;
  static_assert(kCount == 8 || kCount == 16);

  uint32_t words[kWords];

  // Absent elements are zeros.
  __device__ void load(uintptr_t x, int64_t first, int present) {
    const auto* from = ptx::global_pointer<const typename Word::Element>(x) + first;
    if constexpr (kAligned) {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        const uint4 v = ptx::load_16_if(present > 0, x + first * bytes_of(kType) + 4 * i);
        words[i] = v.x, words[i + 1] = v.y, words[i + 2] = v.z, words[i + 3] = v.w;
      }
    } else {
      const auto element = [&](int i) -> uint32_t { return i < present ? from[i] : 0; };
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        words[i] = Word::kCount == 1 ? element(i) : element(2 * i) | element(2 * i + 1) << 16;
    }
  }

  // scale_of(i) is the Fp8Scale of element i, and mask_of(i) holds the code masks of 4i to 4i + 3.
  template <DType kCodeType, class ScaleOf, class MaskOf>
  __device__ void store_codes(uintptr_t codes, int64_t first, int present, ScaleOf scale_of,
                              MaskOf mask_of) const {
    if (present <= 0) return;
    const auto steps = [&](int i) {
      return scale_of(i).steps(Word::value(words[i / Word::kCount], i % Word::kCount));
    };
    const auto pair = [&](int i) { return fp8_pair(kCodeType, steps(i), steps(i + 1)); };
    uint32_t fours[kCount / 4];
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i)
      fours[i] = (pair(4 * i) | pair(4 * i + 2) << 16) & mask_of(i);
    uint8_t* to = ptx::global_pointer<uint8_t>(codes) + first;
    if constexpr (!kAligned) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i < present) to[i] = fours[i / 4] >> i % 4 * 8;
      }
    } else if constexpr (kCount == 8) {
      *reinterpret_cast<uint2*>(to) = {fours[0], fours[1]};
    } else {
      *reinterpret_cast<uint4*>(to) = {fours[0], fours[1], fours[2], fours[3]};
    }
  }
};

}  // namespace jaxgemm
