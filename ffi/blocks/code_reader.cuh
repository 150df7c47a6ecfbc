// Brings a step's codes from a stage to the threads that wgmma takes them from, whatever their
// storage and layout. Each pair comes out with a code at the low end of either half.
#pragma once

#include "blocks/fragments.cuh"
#include "blocks/mixed_params.h"
#include "ptx/memory.cuh"

namespace jaxgemm {

class CodeReader {
 public:
  __device__ CodeReader(const MixedLoaderParams& params, uint32_t warp) : params_(params) {
    const BoxParams& box = params.codes;
    const uint32_t g = lane_group(), t = lane_in_group();
    if (box.k_major) {
      const bool packed = params.storage == CodeStorage::kPacked;
      const uint32_t row = packed ? warp * kRunBytes + 2 * g % kRunBytes : warp * kWarpRows + 2 * g;
      offsets_[0] = box.swizzled(row << box.pitch_shift);
      offsets_[1] = box.swizzled((row + 1) << box.pitch_shift);
      selector_ = params.storage == CodeStorage::kNibbles ? 0x400 + t * 0x101 : 0x100 + t * 0x202;
    } else if (params.storage == CodeStorage::kNibbles) {
      offsets_[0] = box.swizzled(2 * t * kNibbleRowBytes + warp * kWarpRows / 2 + g);
    } else {
      offsets_[0] = swizzled_piece(lane_index(), warp);
    }
  }

  template <int kStep>
  __device__ __forceinline__ void read(uint32_t stage, Fragments& fragments) const {
    uint32_t* pairs = fragments.pairs;
    const CodeStorage storage = params_.storage;
    if (params_.codes.k_major) {
      if (storage == CodeStorage::kNibbles) return nibbles_along_k<kStep>(stage, pairs);
      bytes_along_k<kStep>(stage, pairs);
      // A packed byte holds rows 8 apart.
      if (storage == CodeStorage::kPacked)
        fragments.transform([](uint32_t pair, int) { return pair >> lane_group() / 4 * 4; });
    } else if (storage == CodeStorage::kBytes) {
      across_k<kStep, 2>(stage, pairs);
    } else if (storage == CodeStorage::kPacked) {
      across_k<kStep, 4>(stage, pairs);
    } else {
      nibbles_across_k<kStep>(stage, pairs);
    }
  }

 private:
  static constexpr int kNibbleRowBytes = kMixedRows / 2;

  template <int kStep, int kPairsInWord>
  __device__ void across_k(uint32_t stage, uint32_t* pairs) const {
    constexpr int kWords = Fragments::kPairs / kPairsInWord, kWordBytes = 8 * kSwizzleBytes;
    uint32_t words[kWords];
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      ptx::load_matrices_transposed(stage + offsets_[0] + (kStep * kWords + i) * kWordBytes,
                                    words + i);
    }
#pragma unroll
    for (int i = 0; i < Fragments::kPairs; ++i) {
      pairs[i] = words[i / kPairsInWord] >> (i % 2 * 8 + i % kPairsInWord / 2 * 4);
    }
  }

  template <int kStep>
  __device__ void nibbles_across_k(uint32_t stage, uint32_t* pairs) const {
#pragma unroll
    for (int i = 0; i < Fragments::kPairs; i += 2) {
      const uint32_t at = stage + offsets_[0] + (kStep * kTileK + 4 * i) * kNibbleRowBytes;
      pairs[i] = ptx::load_shared<uint8_t>(at) | ptx::load_shared<uint8_t>(at + kNibbleRowBytes)
                                                     << 16;
      pairs[i + 1] = pairs[i] >> 4;
    }
  }

  // No matrix load deals out bytes in pairs, so each thread reads whole pieces and picks its own.
  __device__ uint4 piece(uint32_t stage, int row, int index) const {
    return ptx::load_shared<uint4>(stage + (offsets_[row] ^ index * kVectorBytes));
  }

  template <int kStep>
  __device__ void bytes_along_k(uint32_t stage, uint32_t* pairs) const {
#pragma unroll
    for (int i = 0; i < 2 * kStepInstructions; ++i) {
      const uint4 bytes = piece(stage, i % 2, kStep * kStepInstructions + i / 2);
      pairs[i / 2 * 4 + i % 2] = __byte_perm(bytes.x, bytes.y, selector_);
      pairs[i / 2 * 4 + i % 2 + 2] = __byte_perm(bytes.z, bytes.w, selector_);
    }
  }

  template <int kStep>
  __device__ void nibbles_along_k(uint32_t stage, uint32_t* pairs) const {
#pragma unroll
    for (int i = 0; i < kStepInstructions; ++i) {
      const uint4 nibbles = piece(stage, i % 2, kStep * kStepInstructions / 2 + i / 2);
      const uint32_t words[] = {nibbles.x, nibbles.y, nibbles.z, nibbles.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        pairs[i / 2 * 8 + 2 * j + i % 2] = __byte_perm(words[j], words[j] >> 4, selector_);
      }
    }
  }

  const MixedLoaderParams& params_;
  uint32_t offsets_[2] = {};  // of the thread's reads within a stage
  uint32_t selector_ = 0;     // of the bytes that it picks
};

}  // namespace jaxgemm
