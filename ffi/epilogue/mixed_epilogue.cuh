// Finishes a mixed-input tile straight from registers. Of every 8 columns a thread holds a square
// of 2 x 2 sums, so it stores pairs whichever way the result runs.
//
// No registers can hold a gate through up's turn, so it waits in the result, already activated.
#pragma once

#include "codes/fragments.cuh"
#include "codes/mixed_params.h"
#include "device/unroll.cuh"
#include "epilogue/accumulators.cuh"
#include "epilogue/element_epilogue.cuh"
#include "epilogue/tile_activation.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

template <MixedConfig kConfig>
class MixedEpilogue {
 public:
  using Sums = Accumulators<kConfig.tile()>;

  __device__ MixedEpilogue(const MixedEpilogueParams& params, const Tile& tile, uint32_t member,
                           uint32_t warp)
      : params_(params),
        batch_(tile.batch),
        member_(member),
        row_(tile.row + warp * kWarpRows + 2 * lane_group()) {}

  __device__ void prefetch_scales() const {
    const ScaleSource& scale = params_.scale;
    if (!scale.tensor.present) return;
    const uintptr_t own =
        scale.tensor.address_of(member_) + (scale_index(0) << scale.element_shift);
    kConfig.is_skinny() ? ptx::prefetch_to_l1(own) : ptx::prefetch_to_l2(own);
  }

  // A skinny tile is soon done, and would then wait for these.
  __device__ void prefetch_addends(const Tile& tile) const {
    if (params_.only_scales || !params_.transposed || row_ >= params_.n()) return;
    const OuterIndex outer = params_.outer(tile.output_batch);
    const uint32_t end = min_of(tile.column + tile.columns, params_.m());
    const auto prefetch = [&](const AddendParams& addend) {
      if (!addend.tensor.present) return;
#pragma unroll 1
      for (uint32_t column = tile.column + lane_in_group(); column < end; column += 4) {
        ptx::prefetch_to_l1(addend.tensor.address +
                            addend.index(outer, column, row_) * bytes_of(addend.tensor.dtype));
      }
    };
    prefetch(params_.bias);
    prefetch(params_.c);
  }

  // For the thread's two rows.
  __device__ float2 load_scales() const {
    const TwinnedTensor& scale = params_.scale.tensor;
    if (!scale.present) return {1, 1};
    return {load_scale(scale.address_of(member_), scale.dtype, scale_index(0)),
            load_scale(scale.address_of(member_), scale.dtype, scale_index(1))};
  }

  // Each slice of K is scaled before it is added to another, wherever that happens.
  static __device__ void scale_rows(Sums& acc, float2 scales) {
#pragma unroll
    for (int i = 0; i < Sums::kPerSlab; ++i)
      acc.sums[0][i] = __fmul_rn(acc.sums[0][i], i % 4 < 2 ? scales.x : scales.y);
  }

  // The sums are still to be multiplied by `factor`, a power of two.
  __device__ __forceinline__ void store(Sums& acc, const Tile& tile, float factor) const {
    if (row_ >= params_.tile_rows()) return;
    const OuterIndex outer = params_.outer(tile.output_batch);
    LinearCombination linear = params_.combination(outer);
    if (isfinite(linear.alpha * factor)) {
      linear.alpha *= factor;
    } else {
      scale_rows(acc, {factor, factor});
    }
    const uint32_t column = tile.column + 2 * lane_in_group();
    if (__builtin_expect(params_.in_aligned_pairs, 1)) {
      const int columns =
          min_of(min_of(tile.column + tile.columns, params_.m()), tile.ragged.end) - column;
      return finish_in_place(acc, linear, outer, {column, columns, tile.columns});
    }
#pragma unroll 1
    for (uint32_t unit = 0; unit < tile.columns / kUnit; ++unit) {
      float sums[kUnit / 2];
      with_constant<0, kConfig.widest / kUnit>(unit, [&](auto u) {
#pragma unroll
        for (int i = 0; i < kUnit / 2; ++i) sums[i] = acc.sums[0][u * kUnit / 2 + i];
      });
      finish_unit(sums, linear, outer, {column + unit * kUnit, tile.ragged.end});
    }
  }

 private:
  // Columns that the general way finishes at once. A wide tile has no registers for more.
  static constexpr int kUnit = kConfig.is_skinny() ? 8 : 16;

  struct Columns {
    uint32_t first;  // of this thread
    int inside;      // the result, from there on
    uint32_t width;  // of the tile
  };

  __device__ int64_t scale_index(uint32_t neighbour) const {
    const uint32_t row = min_of(row_ + neighbour, params_.last_scaled_row);
    return params_.scale.outer.offset(params_.scale_outer(batch_)) +
           params_.scale_block(row).quotient * params_.scale.fine_stride;
  }

  // The usual case: the thread's two rows are aligned neighbours in the result, and in c.
  __device__ __forceinline__ void finish_in_place(Sums& acc, LinearCombination linear,
                                                  const OuterIndex& outer, Columns columns) const {
    scale_rows(acc, {linear.alpha, linear.alpha});
    const uintptr_t result =
        params_.d.row(outer, columns.first) + uintptr_t{row_} * bytes_of(params_.d_type);
    // A copy of its own, as each jump over the code below would miss the instruction cache.
    if (__builtin_expect(params_.only_scales, 1)) return write(acc, result, columns);
    if (params_.bias.tensor.present) add_bias(acc, outer);
#pragma unroll 1
    for (int saving = params_.saves; saving >= params_.only_saves; --saving) {
      if (member_ == 1 ? !saving : saving == params_.saves && linear.reads(params_.c.tensor))
        combine_with_stored(acc, linear.beta, outer, result, columns);
      if (member_ == 0 && !saving)
        activate_tile<kConfig.is_skinny() ? 8 : kPanel>(acc, params_.activation, columns.width);
      write(acc, saving ? result + params_.output_offsets[1 + member_] : result, columns);
    }
  }

  __device__ __forceinline__ void write(Sums& acc, uintptr_t to, Columns columns) const {
    for_each_pair(acc, params_.d_type, to, params_.d.pitch, columns,
                  [](auto type, uintptr_t address, bool inside, float& x, float& y) {
                    store_pair<DType(int{type})>(address, {x, y}, true, inside, false);
                  });
  }

  __device__ __forceinline__ void add_bias(Sums& acc, const OuterIndex& outer) const {
    const AddendParams& bias = params_.bias;
    const int64_t index = bias.index(outer, 0, row_);
    const float x = load_element(bias.tensor.address, bias.tensor.dtype, index),
                y = load_element(bias.tensor.address, bias.tensor.dtype,
                                 index + bias.column_stride);
#pragma unroll
    for (int i = 0; i < Sums::kPerSlab; ++i)
      acc.sums[0][i] = add_multiple(acc.sums[0][i], 1, i % 4 < 2 ? x : y);
  }

  // Adds a multiple of c, or in up's turn multiplies by the gate that waits at `result`.
  __device__ __forceinline__ void combine_with_stored(Sums& acc, float beta,
                                                      const OuterIndex& outer, uintptr_t result,
                                                      Columns columns) const {
    const AddendParams& c = params_.c;
    const bool gates = member_ == 1;
    const int bytes = bytes_of(c.tensor.dtype);
    const uintptr_t addend = c.tensor.address + c.index(outer, columns.first, row_) * bytes;
    const auto combine = [&](float sum, float stored) {
      return add_multiple(gates ? -0.0f : sum, gates ? sum : beta, stored);
    };
    for_each_pair(acc, gates ? params_.d_type : c.tensor.dtype, gates ? result : addend,
                  gates ? params_.d.pitch : c.row_stride * bytes, columns,
                  [&](auto type, uintptr_t address, bool inside, float& x, float& y) {
                    const float2 stored = load_pair<DType(int{type})>(address, inside);
                    x = combine(x, stored.x);
                    y = combine(y, stored.y);
                  });
  }

  // Calls `body(type, address, inside, x, y)` for each of the thread's columns.
  template <class Body>
  static __device__ __forceinline__ void for_each_pair(Sums& acc, DType dtype, uintptr_t first,
                                                       int64_t pitch, Columns columns, Body body) {
    with_constant<0, kResultTypes>(static_cast<int>(dtype), [&](auto type) {
      uintptr_t address = first;
#pragma unroll
      for (int column = 0; column < kConfig.widest; column += 8, address += 8 * pitch) {
        if (column > 0 && column % kConfig.column_unit() == 0 && column >= columns.width) break;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          float* sums = acc.sums[0] + column / 2 + i;
          body(type, address + i * pitch, column + i < columns.inside, sums[0], sums[2]);
        }
      }
    });
  }

  // It never meets only_saves, since a gated product's partial sums lie in aligned pairs.
  __device__ __forceinline__ void finish_unit(const float (&sums)[kUnit / 2],
                                              LinearCombination linear, const OuterIndex& outer,
                                              Span columns) const {
    const bool transposed = params_.transposed;
    const auto locate = [&](int pair) {
      const uint32_t along = columns.begin + pair / 2 * 8;
      // What lies past its group is placed outside the result.
      return transposed
                 ? PairPosition{along + pair % 2 < columns.end ? along + pair % 2 : params_.m(),
                                row_}
                 : PairPosition{row_ + pair % 2, along};
    };
    const ElementEpilogue<kUnit / 4, decltype(locate)> epilogue(params_, outer, linear, locate);
    float values[kUnit / 2];
#pragma unroll
    for (int i = 0; i < kUnit / 2; ++i) {
      values[i] = transposed ? sums[i / 4 * 4 + i % 2 * 2 + i / 2 % 2] : sums[i];
    }
    epilogue.combine(values, member_);

    member_ == 0 ? activate(params_.activation, values) : epilogue.multiply_by_result(values);
    epilogue.write(values);
  }

  const MixedEpilogueParams& params_;
  uint32_t batch_, member_;
  uint32_t row_;  // the first of the thread's two
};

}  // namespace jaxgemm
