// The epilogue on a wgmma tile whose thread has two neighbouring rows, straight from registers. Of
// every 8 columns it holds a square of 2 x 2 sums, so it stores pairs whichever way the result
// runs.
#pragma once

#include "epilogue/accumulators.cuh"
#include "epilogue/elements.cuh"
#include "ptx/control.cuh"
#include "ptx/pair.cuh"
#include "schedule/tile_order.h"

namespace jaxgemm {

// Its tile's width is a multiple of kWidthUnit. With kTrades, a thread's rows lie 8 apart as wgmma
// finds them in shared memory, and it first trades one with its neighbour.
template <TileConfig kTile, int kWidthUnit, bool kTrades = false>
class TransposedEpilogue {
 public:
  using Acc = Accumulators<kTile>;

  __device__ TransposedEpilogue(const EpilogueParams& params, const Tile& tile, uint32_t warp)
      : params_(params), member_(tile.member), row_(tile.row + warp * kWarpRows + 2 * own_pair()) {}

  // The first of the thread's two.
  __device__ uint32_t row() const { return row_; }

  // A skinny tile is soon done, and would then wait for its operands.
  __device__ void prefetch(const Tile& tile) const {
    if (params_.only_scales() || !params_.is_transposed || row_ >= params_.n()) return;
    const OuterIndex outer = params_.outer(tile.output_batch);
    const uint32_t end = min_of(tile.column + tile.columns, params_.m());
    const auto prefetch = [&](uint32_t place) {
      if (place == 0) return;
      const ElementOperand& operand = params_.operand(place);
#pragma unroll 1
      for (uint32_t column = tile.column + lane_in_group(); column < end; column += 4) {
        ptx::prefetch_to_l1(operand.tensor.address +
                            operand.index(outer, column, row_) * bytes_of(operand.tensor.dtype));
      }
    };
    prefetch(params_.first_vector);
    prefetch(params_.first_matrix);
  }

  template <class Change>
  static __device__ __forceinline__ void combine_rows(Acc& acc, float2 values, Change change) {
#pragma unroll
    for (int i = 0; i < Acc::kPerSlab; ++i)
      acc.sums[0][i] = change(acc.sums[0][i], i % 4 < 2 ? values.x : values.y);
  }

  // The sums are still to be multiplied by `factor`, a power of two. It goes with alpha.
  __device__ __forceinline__ void run(Acc& acc, const Tile& tile, float factor) const {
    if constexpr (kTrades) trade_rows(acc, tile.columns);
    if (row_ >= params_.tile_rows()) return;
    const OuterIndex outer = params_.outer(tile.output_batch);
    Coefficients coefficients = params_.coefficients(outer);
    float alpha = same_bits<float>(coefficients.alpha);
    if (__builtin_expect(isfinite(alpha * factor), 1)) {
      alpha *= factor;
    } else {
      combine_rows(acc, {factor, factor}, Multiply{});
    }
    if (kIsSkinny || alpha != 1) combine_rows(acc, {alpha, alpha}, Multiply{});
    coefficients.alpha = same_bits<uint32_t>(1.0f);

    const uint32_t column = tile.column + 2 * lane_in_group();
    if (__builtin_expect(params_.finishes_in_place, 1)) {
      const int inside =
          min_of(min_of(tile.column + tile.columns, params_.m()), tile.ragged.end) - column;
      Sums sums{{}, *this, acc, outer, column, inside, tile.columns};
      // A copy of its own, as each jump over the other ops would miss the instruction cache.
      if (__builtin_expect(params_.only_scales(), 1)) return sums.store(false);
      return params_.run<EpilogueLevel::kFused>(sums, coefficients);
    }
#pragma unroll 1
    for (uint32_t unit = 0; unit < tile.columns / kUnit; ++unit) {
      float sums[kUnit / 2];
      with_constant<0, kTile.widest / kUnit>(unit, [&](auto u) {
#pragma unroll
        for (int i = 0; i < kUnit / 2; ++i) sums[i] = acc.sums[0][u * kUnit / 2 + i];
      });
      finish_unit(sums, coefficients, outer, {column + unit * kUnit, tile.ragged.end});
    }
  }

 private:
  static constexpr bool kIsSkinny = kTile.widest <= kPanel;
  // Columns that the general way finishes at once. A wide tile has no registers for more.
  static constexpr int kUnit = kIsSkinny ? 8 : 16;

  // A wide tile has no register to keep its row in.
  static __device__ uint32_t own_group() {
    return kIsSkinny ? lane_group() : ptx::fresh_thread_index() % kWarpThreads / kQuadLanes;
  }

  static __device__ uint32_t own_pair() {
    const uint32_t group = own_group();
    return kTrades ? group / 2 + group % 2 * 4 : group;
  }

  static __device__ __forceinline__ void trade_rows(Acc& acc, uint32_t width) {
    const bool keeps_bottom = own_group() % 2;
#pragma unroll
    for (int i = 0; i < Acc::kPerSlab; i += 4) {
      if (i > 0 && 2 * i % kWidthUnit == 0 && 2 * i >= width) break;
#pragma unroll
      for (int j = i; j < i + 2; ++j) {
        float &top = acc.sums[0][j], &bottom = acc.sums[0][j + 2];
        const float other = __shfl_xor_sync(~0u, keeps_bottom ? top : bottom, kQuadLanes);
        top = keeps_bottom ? other : top, bottom = keeps_bottom ? bottom : other;
      }
    }
  }

  // The usual case, in place: see lies_in_pairs.
  struct Sums : Fragment<float> {
    static constexpr bool kIsLarge = true, kReadsVectors = true;

    const TransposedEpilogue& thread;
    Acc& acc;
    const OuterIndex& outer;
    uint32_t first;  // of the thread's columns
    int inside;      // the result, from there on
    uint32_t width;  // of the tile

    __device__ uint32_t member() const { return thread.member_; }

    template <class Change>
    __device__ __forceinline__ void transform(Change change) {
      acc.template transform<kIsSkinny ? 8 : kPanel>(width, false, change);
    }

    template <class Change>
    __device__ __forceinline__ void combine_vector(const ElementOperand& vector, Change change) {
      const Tensor& tensor = vector.tensor;
      if (__builtin_expect(vector.row_stride != 0, 0)) {
        const int bytes = bytes_of(tensor.dtype);
        // One copy of the loop serves every type.
        return for_each_pair(
            DType::kF32, tensor.address + vector.index(outer, first, 0) * bytes,
            vector.row_stride * bytes, [&](auto, uintptr_t address, bool live, float& x, float& y) {
              const uint32_t bits =
                  ptx::load_word_or_half(bytes == 4, live ? address : tensor.address);
              const float element = value_of_bits(bits, tensor.dtype);
              x = change(x, element), y = change(y, element);
            });
      }
      const int64_t index = vector.index(outer, 0, thread.row_);
      combine_rows(acc,
                   {load_element(tensor.address, tensor.dtype, index),
                    load_element(tensor.address, tensor.dtype, index + vector.column_stride)},
                   change);
    }

    template <class Change>
    __device__ __forceinline__ void combine(const ElementOperand& matrix, Change change) {
      const int bytes = bytes_of(matrix.tensor.dtype);
      for_each_pair(matrix.tensor.dtype,
                    matrix.tensor.address + matrix.index(outer, first, thread.row_) * bytes,
                    matrix.row_stride * bytes,
                    [&](auto type, uintptr_t address, bool live, float& x, float& y) {
                      const float2 elements = load_pair<DType(int{type})>(address, live);
                      x = change(x, elements.x), y = change(y, elements.y);
                    });
    }

    __device__ __forceinline__ void store(bool saving) {
      const EpilogueParams& params = thread.params_;
      const uintptr_t result =
          params.d.row(outer, first) + uintptr_t{thread.row_} * bytes_of(params.d_type);
      for_each_pair(params.d_type, saving ? result + params.output_offsets[1 + member()] : result,
                    params.d.pitch, [](auto type, uintptr_t address, bool live, float x, float y) {
                      store_pair<DType(int{type})>(address, {x, y}, true, live, false);
                    });
    }

    // Calls `body(type, address, is_inside, x, y)` for each of the thread's columns.
    template <class Body>
    __device__ __forceinline__ void for_each_pair(DType dtype, uintptr_t start, int64_t pitch,
                                                  Body body) {
      with_result_type(dtype, [&](auto type) {
        uintptr_t address = start;
#pragma unroll
        for (int column = 0; column < kTile.widest; column += 8, address += 8 * pitch) {
          if (column > 0 && column % kWidthUnit == 0 && column >= width) break;
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            float* sums = acc.sums[0] + column / 2 + i;
            body(type, address + i * pitch, column + i < inside, sums[0], sums[2]);
          }
        }
      });
    }
  };

  // Two aligned neighbours. Zeros, unless they are live.
  template <DType kType>
  static __device__ __forceinline__ float2 load_pair(uintptr_t from, bool live) {
    if constexpr (kType == DType::kF32) {
      return live ? *ptx::global_pointer<float2>(from) : float2{};
    } else {
      return ptx::Pair<kType>::to_floats(live ? *ptx::global_pointer<uint32_t>(from) : 0);
    }
  }

  __device__ __forceinline__ void finish_unit(const float (&sums)[kUnit / 2],
                                              Coefficients coefficients, const OuterIndex& outer,
                                              Span columns) const {
    const bool transposed = params_.is_transposed;
    const auto offset = [&](uint32_t pair) {
      return transposed ? PairPosition{pair / 2 * 8 + pair % 2, 0}
                        : PairPosition{pair % 2, pair / 2 * 8};
    };
    float values[kUnit / 2];
#pragma unroll
    for (int i = 0; i < kUnit / 2; ++i)
      values[i] = transposed ? sums[i / 4 * 4 + i % 2 * 2 + i / 2 % 2] : sums[i];
    Pairs<float, kUnit / 4, decltype(offset)> pairs(
        params_, outer,
        transposed ? PairPosition{columns.begin, row_} : PairPosition{row_, columns.begin}, offset,
        values, member_, transposed ? columns.end : ~0u);
    params_.run<EpilogueLevel::kFused>(pairs, coefficients);
  }

  const EpilogueParams& params_;
  uint32_t member_, row_;
};

}  // namespace jaxgemm
