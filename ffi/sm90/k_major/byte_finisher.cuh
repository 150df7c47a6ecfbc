// Finishes sums of 8-bit operands: their scales that are the same along K, the way from int32 to
// f32, and the ops of an int32 result.
#pragma once

#include "device/element.h"
#include "epilogue/accumulators.cuh"
#include "ptx/memory.cuh"
#include "sm90/k_major/params.h"

namespace jaxgemm {

// A swapped tile has b along its rows, of which a thread holds two neighbours.
template <TileConfig kTile, bool kIsSwapped = false>
class ByteFinisher {
 public:
  __device__ __forceinline__ ByteFinisher(const KMajorParams& params, const Tile& tile,
                                          uint32_t first_row)
      : params_(params), first_row_(first_row) {
    if constexpr (kLoadsEarly) load_scales(tile);
  }

  __device__ __forceinline__ void prepare(const Tile& tile) {
    if constexpr (!kLoadsEarly && !kLoadsLate) load_scales(tile);
  }

  __device__ bool adds_integers() const { return kSumsIntegers && !is_scaled(); }

  __device__ __forceinline__ void finish_slice(Accumulators<kTile>& acc, const Tile& tile) {
    if (!is_scaled()) return;
    if constexpr (kLoadsLate) load_scales(tile);
    if constexpr (kSumsIntegers) make_floats(acc);
    float rows[kSlabs][2], own[kUnits];
#pragma unroll
    for (int i = 0; i < 2 * kSlabs; ++i)
      rows[i / 2][i % 2] = value_of_bits(rows_[i / 2][i % 2], of_rows().tensor.dtype);
#pragma unroll
    for (int i = 0; i < kUnits; ++i) own[i] = value_of_bits(columns_[i], of_columns().tensor.dtype);
    for_own_columns<kTile>([&](OwnColumn column) JAXGEMM_INLINE {
      const float scale = column.of(own);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        acc.sums[slab][column.top()] *= rows[slab][0] * scale;
        acc.sums[slab][column.bottom()] *= rows[slab][1] * scale;
      }
    });
  }

  __device__ __forceinline__ void finish_sum(Accumulators<kTile>& acc, const Tile& tile) const {
    if (!adds_integers()) return;
    const EpilogueParams& asked = params_.asked;
    if (asked.d_type != DType::kI32) return make_floats(acc);
    Integers sums{{}, asked, acc, tile, top_row(tile)};
    asked.run<EpilogueLevel::kFused>(sums,
                                     asked.coefficients(asked.outer.in_result(tile.output_batch)));
  }

 private:
  static constexpr bool kSumsIntegers = kTile.arithmetic == Arithmetic::kInt8;
  static constexpr int kSlabs = kTile.slabs(), kUnits = kTile.widest / kColumnUnit;
  // The largest tiles have no registers for their scales during the mainloop.
  static constexpr bool kLoadsEarly = kSlabs * kTile.widest < 256;
  static constexpr bool kLoadsLate = kTile.loads_vectors_late();

  __device__ bool is_scaled() const { return params_.form.scale_use == ScaleUse::kOnTheSum; }
  __device__ const OperandScale& of_rows() const {
    return kIsSwapped ? params_.scales.b : params_.scales.a;
  }
  __device__ const OperandScale& of_columns() const {
    return kIsSwapped ? params_.scales.a : params_.scales.b;
  }
  __device__ uint32_t top_row(const Tile& tile) const {
    return tile.row + first_row_ + lane_group() * (kIsSwapped ? 2 : 1);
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
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      load(of_rows(), top_row(tile) + slab * kPanel, kIsSwapped ? 1 : 8, rows_[slab]);
    load(of_columns(), tile.column + lane_index(), kColumnUnit, columns_);
  }

  static __device__ __forceinline__ void make_floats(Accumulators<kTile>& acc) {
    acc.for_each([](float& sum) { sum = __float_as_int(sum); });
  }

  // Those of an int32 result. The tile's own epilogue then stores their bits.
  struct Integers : Fragment<uint32_t> {
    static constexpr bool kIsLarge = true;

    const EpilogueParams& params;
    Accumulators<kTile>& acc;
    const Tile& tile;
    uint32_t row;

    __device__ __forceinline__ void transform(auto change) {
      acc.for_each([&](float& sum) { sum = __uint_as_float(change(__float_as_uint(sum))); });
    }

    __device__ __forceinline__ void combine(const ElementOperand& operand, auto change) {
      const uint32_t first = tile.column + OwnColumn::first();
      const int64_t corner = operand.index(params.outer(tile.output_batch), row, first);
      for_constants<2 * kSlabs>([&](auto i) JAXGEMM_INLINE {
        const uint32_t below = i / 2 * kPanel + i % 2 * 8;
        const int columns = row + below < params.m() ? params.n() - first : 0;
        uintptr_t next = operand.tensor.address + 4 * (corner + below * operand.row_stride);
        for_own_columns<kTile>([&](OwnColumn column) JAXGEMM_INLINE {
          float& sum = acc.sums[i / 2][i % 2 ? column.bottom() : column.top()];
          const uint32_t element = ptx::load_word_if(column.past_first() < columns, next);
          sum = __uint_as_float(change(__float_as_uint(sum), element));
          next += 4 * operand.column_stride * (column.number % 2 ? 7 : 1);
        });
      });
    }

    __device__ void store(bool) {}
  };

  const KMajorParams& params_;
  uint32_t first_row_;
  uint32_t rows_[kSlabs][2] = {}, columns_[kUnits] = {};
};

}  // namespace jaxgemm
