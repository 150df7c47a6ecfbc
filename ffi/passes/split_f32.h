// f32 as two f16 terms: x 2^shift = high + low 2^-11, with one shift for each line along K.
//
// Three products of the terms give about 23 bits of each product of f32. Where that might fall
// short of FMA, a tile is flagged, and the exact kernel computes it again.
#pragma once

#include <cmath>

#include "device/matrices.h"

namespace jaxgemm {

inline constexpr float kLowTermFactor = 0x1p11f;
// A sum of fewer terms rounds so seldom in FMA that the split's last bit would show.
inline constexpr uint32_t kLeastSplitTerms = 32;
// Below this a shifted value's high term may be subnormal, which costs up to 2^-34 of precision.
inline constexpr float kLeastWholeValue = 0x1p-13f;
inline constexpr int kExactTile = 128;

inline constexpr int kLongestShortLine = 2048;

// Whether one launch notes and splits the operands, whose terms have that many bytes. It reads them
// a word at a time, which a large one would feel.
inline bool has_short_lines(const MatrixView& view, int64_t bytes) {
  return view.outer_k.empty() && view.k.size <= kLongestShortLine && bytes <= 32 << 20;
}

JAXGEMM_HOST_DEVICE float power_of_two(int exponent) {
  return __builtin_bit_cast(float, (exponent < -126 ? 1 : exponent + 127) << 23);
}

// In two steps, since the power itself may be out of range.
JAXGEMM_HOST_DEVICE float shifted(float value, int shift) {
  return value * power_of_two(shift >> 1) * power_of_two(shift - (shift >> 1));
}

// What the passes over an operand note of each of its lines.
struct alignas(16) LineNote {
  uint32_t largest;  // the bits of its largest finite magnitude
  uint32_t nonzeros;
  uint32_t too_small;  // nonzeros that shift to below kLeastWholeValue

  // Brings the largest to between 2^14 and 2^15.
  JAXGEMM_HOST_DEVICE int shift() const { return 141 - static_cast<int>(largest >> 23); }

  // A shifted sum is in doubt if its magnitude is below those of its two lines together. Each value
  // that is too small is off by 2^-34 and meets one of up to 2^15, which must stay below 2^-24 of
  // it.
  JAXGEMM_HOST_DEVICE float doubt() const {
    return nonzeros == 0 ? -INFINITY : nonzeros < kLeastSplitTerms ? INFINITY : too_small * 0x1p5f;
  }
};

// The high term of `x`, which shifts to `y`, before it is rounded to f16. It is finite, and 0 only
// for 0. So an infinity or NaN lies in the low term alone, and meets only the other's high term.
JAXGEMM_HOST_DEVICE float high_term(float x, float y) {
  return copysignf(fminf(fmaxf(fabsf(y), x != 0 ? 0x1p-24f : 0), 0x1p15f), y);
}

// One for each tile of the exact kernel: not 0 if it must run there.
struct TileFlags {
  uint32_t* first;
  uint32_t rows, columns;

  static TileFlags of(const MatrixView& view, uintptr_t address) {
    const auto tiles = [](const Axis& axis) { return ceil_div<uint32_t>(axis.size, kExactTile); };
    return {reinterpret_cast<uint32_t*>(address), tiles(view.m), tiles(view.n)};
  }

  JAXGEMM_HOST_DEVICE uint32_t& at(uint32_t batch, uint32_t row, uint32_t column) const {
    return first[(batch * rows + row / kExactTile) * columns + column / kExactTile];
  }
};

// Those of an operand.
struct LineNotes {
  LineNote* first;
  OuterStrides outer;
  uint32_t count;  // in a matrix

  JAXGEMM_HOST_DEVICE LineNote* matrix(const OuterIndex& index) const {
    return first + outer.offset(index);
  }
};

struct SplitParams {
  LineNotes a, b;
  TileFlags flags;
};

struct Launch;

// Where they lie in its workspace.
SplitParams make_split_params(const Launch& launch);

}  // namespace jaxgemm
