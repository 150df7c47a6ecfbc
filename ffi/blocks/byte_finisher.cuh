// Finishes sums of 8-bit operands: their scales that are the same along K, the way from int32 to
// f32, and the whole epilogue of an int32 result.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/column_values.cuh"
#include "blocks/k_major_params.h"
#include "blocks/unroll.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class ByteFinisher {
 public:
  __device__ __forceinline__ ByteFinisher(const KMajorParams& params, const Tile& tile,
                                          uint32_t first_row)
      : params_(params), first_row_(first_row) {
    if constexpr (kLoadsEarly) load_scales(tile);
  }

  __device__ __forceinline__ void prepare(const Tile& tile) {
    if constexpr (!kLoadsEarly) load_scales(tile);
  }

  __device__ bool adds_integers() const { return kSumsIntegers && !is_scaled(); }

  __device__ __forceinline__ void finish_slice(Accumulators<kTile>& acc) const {
    if (!is_scaled()) return;
    if constexpr (kSumsIntegers) make_floats(acc);
    const DType a_type = params_.scales.a.tensor.dtype;
    const float top = value_of_bits(rows_[0], a_type), bottom = value_of_bits(rows_[1], a_type);
    float own[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      own[i] = value_of_bits(columns_[i], params_.scales.b.tensor.dtype);
    for_own_columns<kTile>([&](OwnColumn column) JAXGEMM_INLINE {
      const float scale = column.of(own);
      acc.sums[0][column.top()] *= top * scale;
      acc.sums[0][column.bottom()] *= bottom * scale;
    });
  }

  __device__ __forceinline__ void finish_sum(Accumulators<kTile>& acc, const Tile& tile) const {
    if (!adds_integers()) return;
    const EpilogueParams& asked = params_.asked;
    if (asked.d_type != DType::kI32) return make_floats(acc);
    const OuterIndex result = asked.outer.in_result(tile.output_batch);
    const uint32_t alpha = asked.alpha.bits_at(asked.alpha_outer.offset(result));
    if (alpha != 1) for_each_integer(acc, [&](uint32_t sum) { return sum * alpha; });
    if (asked.only_scales) return;
#pragma unroll 1
    for (int term = 0; term < 2; ++term) {
      add_matrix(acc, tile, term ? asked.c : asked.bias,
                 term ? asked.beta.bits_at(asked.beta_outer.offset(result)) : 1);
    }
    if (asked.activation == Activation::kRelu)
      for_each_integer(acc, [](int32_t sum) { return max(sum, 0); });
  }

 private:
  static constexpr bool kSumsIntegers = kTile.arithmetic == Arithmetic::kInt8;
  static constexpr int kUnits = kTile.widest / kColumnUnit;
  // The widest tile has no registers for its scales during the mainloop.
  static constexpr bool kLoadsEarly = kTile.widest < 256;

  __device__ bool is_scaled() const { return params_.form.scale_use == ScaleUse::kOnTheSum; }
  __device__ uint32_t top_row(const Tile& tile) const {
    return tile.row + first_row_ + lane_index() / 4;
  }

  __device__ __forceinline__ void load_scales(const Tile& tile) {
    if (!is_scaled()) return;
    const OuterIndex outer = params_.loader.outer.likely_first(tile.batch);
    const auto load = [&](const OperandScale& scale, uint32_t first, uint32_t spacing,
                          auto& bits) JAXGEMM_INLINE {
      const uintptr_t matrix = scale.matrix(outer);
#pragma unroll
      for (int i = 0; i < sizeof bits / sizeof bits[0]; ++i) {
        bits[i] = __float_as_uint(1);
        if (scale.tensor.present)
          bits[i] = ptx::load_word_or_half(scale.tensor.dtype == DType::kF32,
                                           matrix + scale.offset(first + i * spacing));
      }
    };
    load(params_.scales.a, top_row(tile), 8, rows_);
    load(params_.scales.b, tile.column + lane_index(), kColumnUnit, columns_);
  }

  template <class Change>
  static __device__ __forceinline__ void for_each_integer(Accumulators<kTile>& acc, Change change) {
    acc.for_each([&](float& sum) { sum = __uint_as_float(change(__float_as_uint(sum))); });
  }

  static __device__ __forceinline__ void make_floats(Accumulators<kTile>& acc) {
    acc.for_each([](float& sum) { sum = __float_as_int(sum); });
  }

  __device__ __forceinline__ void add_matrix(Accumulators<kTile>& acc, const Tile& tile,
                                             const AddendParams& addend, uint32_t factor) const {
    if (!addend.tensor.present) return;
    const EpilogueParams& asked = params_.asked;
    const uint32_t row = top_row(tile), first = tile.column + OwnColumn::first();
    uintptr_t top =
        addend.tensor.address + 4 * addend.index(asked.outer(tile.output_batch), row, first);
    const int columns = asked.n() - first;
    for_own_columns<kTile>([&](OwnColumn column) JAXGEMM_INLINE {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const bool is_inside = row + 8 * i < asked.m() && column.past_first() < columns;
        float& sum = acc.sums[0][i ? column.bottom() : column.top()];
        sum = __uint_as_float(
            __float_as_uint(sum) +
            factor * ptx::load_word_if(is_inside, top + 4 * 8 * i * addend.row_stride));
      }
      top += 4 * addend.column_stride * (column.number % 2 ? 7 : 1);
    });
  }

  const KMajorParams& params_;
  uint32_t first_row_;
  uint32_t rows_[2] = {}, columns_[kUnits] = {};
};

}  // namespace jaxgemm
