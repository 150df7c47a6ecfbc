// The scales or the zeros of a patch of codes. They stay as bits until they are needed, so that
// nothing waits for their loads.
#pragma once

#include "device/element.h"
#include "device/unroll.cuh"
#include "portable/params.h"
#include "ptx/memory.cuh"
#include "ptx/pair.cuh"

namespace jaxgemm {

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

}  // namespace jaxgemm
