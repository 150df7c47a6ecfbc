// Widens any codes on their way into a stage, which then looks like a wide operand's.
//
// A thread takes a patch: 8 elements from each of a few neighbouring lines. Blocks are long on one
// axis, so a patch has a scale for each of its lines, or for each element of a line, and no more.
#pragma once

#include "codes/code_values.cuh"
#include "device/element.h"
#include "device/unroll.cuh"
#include "portable/operand_tile.h"
#include "portable/params.h"
#include "ptx/memory.cuh"

namespace jaxgemm {

// The scales or the zeros of a patch of codes. They stay as bits until they are needed, so that
// nothing waits for their loads.

inline constexpr int kPatchSide = 8;

class PatchScales {
 public:
  // Indices past an edge repeat the last one.
  __device__ __forceinline__ void fetch(const CodeParams& params, const ScaleSource& source,
                                        const Pass& pass, uint32_t fine, uint32_t coarse) {
    if (!source.tensor.present) return;
    const TableParams& table = params.table;
    const int64_t line =
        source.outer.offset(pass.outer) +
        params.coarse_block(min(coarse, table.coarse_size - 1)).quotient * source.coarse_stride;
    const uintptr_t first = source.tensor.address_of(pass.member) + (line << source.element_shift);
    const int64_t stride = source.fine_stride << source.element_shift;
    const auto each = [&](auto load) JAXGEMM_INLINE {
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) {
        const uint32_t block = table.fine_block(min(fine + i, table.fine_size - 1)).quotient;
        bits_[i] = load(first + block * stride);
      }
    };
    if (source.element_shift == 0)
      return each([](uintptr_t at) { return *ptx::global_pointer<uint8_t>(at); });
    each([&](uintptr_t at) { return ptx::load_word_or_half(source.element_shift == 2, at); });
  }

  __device__ __forceinline__ void convert(const ScaleSource& source, float absent,
                                          float (&values)[kPatchSide]) const {
    using enum DType;
    const auto each = [&](auto body) JAXGEMM_INLINE {
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) values[i] = body(bits_[i]);
    };
    const DType type = source.tensor.dtype;
    if (!source.tensor.present) return each([&](uint32_t) { return absent; });
    if (type == kF16) return each([](uint32_t bits) { return ptx::Pair<kF16>::to_floats(bits).x; });
    if (type == kE8M0) return each([](uint32_t bits) { return e8m0_value(bits); });
    const int unused = type == kBF16 ? 16 : type == kI8 ? 24 : 0;
    if (is_result_type(type))
      return each([&](uint32_t bits) { return __uint_as_float(bits << unused); });
    each([&](uint32_t bits) { return static_cast<int>(bits << unused) >> unused; });
  }

 private:
  uint32_t bits_[kPatchSide] = {};
};

template <ThreadblockConfig kConfig>
class WideningLoader {
 public:
  static constexpr bool kIsAsync = false;

  __device__ WideningLoader(const CodeParams& params, int piece_bytes, const Pass& pass)
      : params_(params), piece_bytes_(piece_bytes), pass_(pass) {}

  __device__ OperandTile tile() const { return {2, kRows, kDepth, params_.form.k_major}; }

  __device__ __forceinline__ void start(uint32_t, uint32_t k, auto /*locate*/) {
    const Patch patch = patch_at(k);
    is_held_ = piece_bytes_ >= bits() && patch.elements % kPatchSide == 0;
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      const bool live = is_held_ && patch.elements > 0 && i < patch.lines;
      const uintptr_t from = patch.bit / 8 + i * (params_.lines.pitch / 8);
      codes_[i] = ptx::load_word_if(live, from) |
                  uint64_t{ptx::load_word_if(live && bits() == 8, from + 4)} << 32;
    }
    const bool along_k = params_.form.table_along_k;
    const uint32_t fine = along_k ? patch.k : patch.row, coarse = along_k ? patch.row : patch.k;
    scales_.fetch(params_, params_.table.scale, pass_, fine, coarse);
    zeros_.fetch(params_, params_.table.zero, pass_, fine, coarse);
  }

  __device__ __forceinline__ void finish(uint32_t stage, uint32_t k, auto /*locate*/) {
    const Patch patch = patch_at(k);
    if (!is_held_) gather(patch);
    Pairs pairs;
    decode(patch, pairs);
    apply_scales(pairs);
    // What lies past the end of K meets zeros, and must not be infinite.
    if (patch.lines < kLines || patch.elements < kPatchSide) clear_outside(patch, pairs);
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      ptx::store_shared(stage + tile().swizzled(line() + i, 2 * element()),
                        uint4{pairs[i][0], pairs[i][1], pairs[i][2], pairs[i][3]});
    }
  }

 private:
  static constexpr DType kType = kConfig.type;
  static constexpr int kRows = kConfig.tile.m, kDepth = kConfig.depth;
  static constexpr int kLines = kRows * kDepth / kPatchSide / kConfig.threads();
  static_assert(kPatchSide % kLines == 0);
  using Pairs = uint32_t[kLines][kPatchSide / 2];
  using Halves = ptx::Pair<DType::kF16>;

  struct Patch {
    uint32_t row, k;
    uint64_t bit;         // the address of its first code
    int lines, elements;  // that lie inside the operand
    int shift;            // of packed codes, within their bytes
  };

  __device__ uint32_t bits() const { return params_.form.storage == CodeStorage::kNibbles ? 4 : 8; }
  __device__ uint32_t line() const {
    return threadIdx.x * kVectorBytes / tile().line_bytes() * kLines;
  }
  __device__ uint32_t element() const {
    return threadIdx.x * kVectorBytes % tile().line_bytes() / 2;
  }

  __device__ Patch patch_at(uint32_t stage_k) const {
    const bool k_major = params_.form.k_major;
    const bool is_packed = params_.form.storage == CodeStorage::kPacked;
    const uint32_t row = pass_.row + (k_major ? line() : element());
    const uint32_t k = stage_k + (k_major ? element() : line());
    const int rows_left = params_.rows - row, k_left = pass_.k.end - k;
    const uint32_t own_line = k_major ? row : k;
    const uint32_t stored_line =
        is_packed ? own_line / kRunCodes * kRunBytes + own_line % kRunBytes : own_line;
    const BitRows& lines = params_.lines;
    return {row,
            k,
            (pass_.member ? lines.first[1] : lines.first[0]) + lines.outer.offset(pass_.outer) +
                stored_line * lines.pitch + uint64_t{k_major ? k : row} * bits(),
            k_major ? rows_left : k_left,
            max(0, min(k_major ? k_left : rows_left, kPatchSide)),
            is_packed ? 4 * packed_half(own_line) : 0};
  }

  __device__ __forceinline__ void gather(const Patch& patch) {
#pragma unroll 1
    for (int element = 0; element < patch.elements; ++element) {
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        const uint64_t bit = patch.bit + i * params_.lines.pitch + element * bits();
        const uint32_t byte = i < patch.lines ? *ptx::global_pointer<uint8_t>(bit / 8) : 0;
        codes_[i] |= uint64_t{byte >> bit % 8 & (1 << bits()) - 1} << element * bits();
      }
    }
  }

  // To f16, which holds every code exactly.
  __device__ __forceinline__ void decode(const Patch& patch, Pairs& pairs) const {
    const uint32_t mask = is_4_bit(params_.code_type) ? 0x0F0F0F0F : ~0u;
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      const uint32_t low = codes_[i], high = codes_[i] >> 32;
      const uint32_t bytes[2] = {
          (bits() == 4 ? __byte_perm(low, low >> 4, 0x5140) : low >> patch.shift) & mask,
          (bits() == 4 ? __byte_perm(low, low >> 4, 0x7362) : high >> patch.shift) & mask};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        pairs[i][j] = __byte_perm(bytes[j / 2], 0, j % 2 ? 0x4342 : 0x4140);
    }
    const auto transform = [&](auto body) JAXGEMM_INLINE {
      for (auto& line : pairs) {
        for (uint32_t& pair : line) pair = body(pair);
      }
    };
    using Integers = IntegerCodes<DType::kF16>;
    const uint32_t flip = Integers::flip(params_.code_type);
    const float offset = Integers::bias(params_.code_type, 0);
    const uint32_t bias = ptx::round_pair<DType::kF16>(offset, offset);
    switch (params_.form.kind) {
      case CodeKind::kInteger:
        return transform([&](uint32_t pair) { return Halves::add(pair ^ flip, bias); });
      case CodeKind::kE2M1:
        return transform([](uint32_t pair) { return e2m1_values<DType::kF16>(pair); });
      case CodeKind::kE4M3:
        return transform([](uint32_t pair) { return e4m3_values(pair); });
      case CodeKind::kE5M2:
        return transform([](uint32_t pair) { return e5m2_values(pair); });
    }
  }

  __device__ __forceinline__ void apply_scales(Pairs& pairs) const {
    const auto transform = [&](auto body) JAXGEMM_INLINE {
#pragma unroll
      for (int i = 0; i < kLines * 4; ++i) {
        const float2 codes = Halves::to_floats(pairs[i / 4][i % 4]);
        pairs[i / 4][i % 4] = ptx::round_pair<kType>(body(codes.x, i / 4, i % 4 * 2),
                                                     body(codes.y, i / 4, i % 4 * 2 + 1));
      }
    };
    if (params_.form.math == ScaleMath::kNone) {
      if (kType != DType::kF16) transform([](float code, int, int) { return code; });
      return;
    }
    float scales[kPatchSide], zeros[kPatchSide];
    scales_.convert(params_.table.scale, 1, scales);
    zeros_.convert(params_.table.zero, 0, zeros);
    if (params_.form.table_along_k == params_.form.k_major) {
      transform([&](float code, int, int at) { return (code - zeros[at]) * scales[at]; });
    } else {
      transform([&](float code, int at, int) { return (code - zeros[at]) * scales[at]; });
    }
  }

  static __device__ __forceinline__ void clear_outside(const Patch& patch, Pairs& pairs) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint32_t mask = patch.elements > 2 * j + 1 ? ~0u : patch.elements > 2 * j ? 0xFFFF : 0;
#pragma unroll
      for (int i = 0; i < kLines; ++i) pairs[i][j] &= i < patch.lines ? mask : 0;
    }
  }

  const CodeParams& params_;
  int piece_bytes_;
  const Pass& pass_;
  bool is_held_;
  uint64_t codes_[kLines];
  PatchScales scales_, zeros_;
};

}  // namespace jaxgemm
