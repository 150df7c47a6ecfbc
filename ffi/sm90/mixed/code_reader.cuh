// Brings a stage's codes to the threads that wgmma takes them from, whatever their
// storage and layout. Each pair comes out with a code in the low byte of either half, or for e4m3
// with both in the low half, where its conversion takes them.
#pragma once

#include "codes/fragments.cuh"
#include "ptx/memory.cuh"
#include "sm90/mixed/params.h"

namespace jaxgemm {

template <MixedConfig kConfig>
class CodeReader {
 public:
  __device__ CodeReader(const MixedLoaderParams& params, uint32_t warp) {
    const Box& box = params.codes;
    const uint32_t g = lane_group(), t = lane_in_group();
    if (box.k_major) {
      const bool packed = params.form.storage == CodeStorage::kPacked;
      const uint32_t row = packed ? warp * kRunBytes + 2 * g % kRunBytes : warp * kWarpRows + 2 * g;
      offset_ = box.swizzled(row << box.pitch_shift);
      second_offset_ = box.swizzled((row + 1) << box.pitch_shift);
      selector_ = params.form.storage == CodeStorage::kNibbles ? 0x400 + t * 0x101
                  : params.form.kind == CodeKind::kE4M3        ? 0x10 + t * 0x22
                                                               : 0x100 + t * 0x202;
    } else if (params.form.storage == CodeStorage::kNibbles) {
      offset_ = box.swizzled(2 * t * kNibbleRowBytes + warp * kWarpRows / 2 + g);
    } else {
      offset_ = swizzled_piece(lane_index(), warp);
    }
  }

  __device__ __forceinline__ void read(CodeForm form, uint32_t stage, int first_step,
                                       Batch<kConfig>& batch) const {
    const auto each_step = [&](auto body) {
#pragma unroll
      for (int step = 0; step < kConfig.batch_steps(); ++step)
        body(first_step + step, batch[step].pairs);
    };
    if (form.storage == CodeStorage::kNibbles) {
      if (form.k_major) return each_step([&](auto... at) { nibbles_along_k(stage, at...); });
      each_step([&](auto... at) { nibbles_across_k(stage, at...); });
    } else if (form.k_major) {
      each_step([&](auto... at) { bytes_along_k(stage, at...); });
    } else if (form.kind == CodeKind::kE4M3) {
      each_step([&](auto... at) { across_k<2, true>(stage, at...); });
    } else if (form.storage == CodeStorage::kBytes) {
      each_step([&](auto... at) { across_k<2>(stage, at...); });
    } else {
      each_step([&](auto... at) { across_k<4>(stage, at...); });
    }
  }

  // Along K, a packed byte holds rows 8 apart. This is the first bit of the thread's own.
  static __device__ int own_half(CodeForm form) {
    return shares_bytes(form) ? lane_group() / 4 * 4 : 0;
  }

  static __device__ __forceinline__ void take_own_halves(CodeForm form, Batch<kConfig>& batch) {
    if (!shares_bytes(form)) return;
    for (Fragments& fragments : batch)
      fragments.transform([&](uint32_t pair, int) { return pair >> own_half(form); });
  }

 private:
  static __device__ bool shares_bytes(CodeForm form) {
    return form.storage == CodeStorage::kPacked && form.k_major;
  }

  static constexpr int kNibbleRowBytes = kMixedRows / 2;

  template <int kPairsInWord, bool kSideBySide = false>
  __device__ void across_k(uint32_t stage, int step, uint32_t* pairs) const {
    constexpr int kWords = Fragments::kPairs / kPairsInWord, kWordBytes = 8 * kSwizzleBytes;
    uint32_t words[kWords];
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      ptx::load_matrices_transposed(stage + offset_ + (step * kWords + i) * kWordBytes, words + i);
    }
#pragma unroll
    for (int i = 0; i < Fragments::kPairs; ++i) {
      const uint32_t word = words[i / kPairsInWord];
      pairs[i] = kSideBySide ? __byte_perm(word, 0, 0x20 + i % 2 * 0x11)
                             : word >> (i % 2 * 8 + i % kPairsInWord / 2 * 4);
    }
  }

  __device__ void nibbles_across_k(uint32_t stage, int step, uint32_t* pairs) const {
#pragma unroll
    for (int i = 0; i < Fragments::kPairs; i += 2) {
      const uint32_t at = stage + offset_ + (step * kTileK + 4 * i) * kNibbleRowBytes;
      pairs[i] = ptx::load_shared<uint8_t>(at) | ptx::load_shared<uint8_t>(at + kNibbleRowBytes)
                                                     << 16;
      pairs[i + 1] = pairs[i] >> 4;
    }
  }

  // No matrix load deals out bytes in pairs, so each thread reads whole pieces and picks its own.
  __device__ uint4 piece(uint32_t stage, int row, int index) const {
    return ptx::load_shared<uint4>(stage +
                                   ((row ? second_offset_ : offset_) ^ index * kVectorBytes));
  }

  // The same in a quarter of the addresses: in rows of 128 bytes, the swizzle only swaps each two
  // pieces from an even row to the next.
  __device__ uint4 piece_of_bytes(uint32_t stage, int row, int index) const {
    if constexpr (kConfig.stage_k() != kSwizzleBytes) return piece(stage, row, index);
    // With the stage inside, none is kept in a register from one batch to the next.
    return ptx::load_shared<uint4>(((stage + offset_) ^ index / 2 * 2 * kVectorBytes) +
                                   row * kSwizzleBytes + (index % 2 ^ row) * kVectorBytes);
  }

  __device__ void bytes_along_k(uint32_t stage, int step, uint32_t* pairs) const {
#pragma unroll
    for (int i = 0; i < 2 * kStepInstructions; ++i) {
      const uint4 bytes = piece_of_bytes(stage, i % 2, step * kStepInstructions + i / 2);
      pairs[i / 2 * 4 + i % 2] = __byte_perm(bytes.x, bytes.y, selector_);
      pairs[i / 2 * 4 + i % 2 + 2] = __byte_perm(bytes.z, bytes.w, selector_);
    }
  }

  __device__ void nibbles_along_k(uint32_t stage, int step, uint32_t* pairs) const {
#pragma unroll
    for (int i = 0; i < kStepInstructions; ++i) {
      const uint4 nibbles = piece(stage, i % 2, step * kStepInstructions / 2 + i / 2);
      const uint32_t words[] = {nibbles.x, nibbles.y, nibbles.z, nibbles.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        pairs[i / 2 * 8 + 2 * j + i % 2] = __byte_perm(words[j], words[j] >> 4, selector_);
      }
    }
  }

  // Of the thread's reads within a stage. As an array, they keep nvcc 13.0 from ever finishing.
  uint32_t offset_, second_offset_ = 0;
  uint32_t selector_ = 0;  // of the bytes that it picks
};

}  // namespace jaxgemm
