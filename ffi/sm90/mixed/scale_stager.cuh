// One warp fills a stage's table of scales. It takes any type, strides and alignment, so that the
// consumers meet one form, and read it with no arithmetic.
#pragma once

#include "codes/code_values.cuh"
#include "device/element.h"
#include "device/thread_index.cuh"
#include "ptx/memory.cuh"
#include "sm90/mixed/params.h"

namespace jaxgemm {

// Each lane has `kAtOnce` loads of scales under way.
template <DType kType, int kAtOnce>
class ScaleStager {
 public:
  __device__ ScaleStager(const MixedLoaderParams& params, uint32_t member, const OuterIndex& outer,
                         uint32_t row)
      : params_(params),
        table_(params.table),
        scales_(matrix(table_.scale, member, outer)),
        zeros_(matrix(table_.zero, member, outer)),
        row_(row) {}

  // Sends for all the scales of a run of K, so that `stage` finds them in L2.
  __device__ void prefetch(uint32_t k, uint32_t length, uint32_t thread, uint32_t threads) const {
    constexpr uint32_t kChunk = 32;  // neighbours that one prefetch is sure to cover
    const uint32_t lines = along_k()              ? kMixedRows >> params_.granule_shift
                           : has_scales_along_k() ? ((length - 1) >> params_.granule_shift) + 1
                                                  : 1;
    const uint32_t chunks = along_k() ? ceil_div(length, kChunk) : kMixedRows / kChunk;
    constexpr uint32_t kMostLines = kMixedRows / kLeastGranule;
#pragma unroll 1
    for (uint32_t i = thread; i < (along_k() ? chunks : lines) * kMostLines; i += threads) {
      const uint32_t line = along_k() ? i % kMostLines : i / kMostLines;
      const uint32_t chunk = along_k() ? i / kMostLines : i % kMostLines;
      if (line >= lines) continue;
      const Spot spot = locate(k, line, chunk * kChunk);
      if (table_.scale.tensor.present) ptx::prefetch_to_l2(address(table_.scale, scales_, spot, 0));
      if (table_.zero.tensor.present) ptx::prefetch_to_l2(address(table_.zero, zeros_, spot, 0));
    }
  }

  // `wait_for_room` is called once, when the first loads are under way.
  __device__ __forceinline__ void stage(uint32_t k, uint32_t to, auto wait_for_room) const {
    uint32_t first = 0;
#pragma unroll 1
    do {
      Spot spots[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint32_t quad = min_of(first + i * kWarpThreads + lane_index(), table_.quads - 1);
        spots[i] = locate(k, quad >> table_.line_shift, quad % (1u << table_.line_shift) * kQuad);
      }
      Quads scales, zeros;
      load(table_.scale, scales_, spots, scales);
      load(table_.zero, zeros_, spots, zeros);
      if (first == 0) wait_for_room();
      to_floats(table_.scale, scales, 1);
      to_floats(table_.zero, zeros, 0);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint32_t quad = first + i * kWarpThreads + lane_index();
        if (quad >= table_.quads) break;
#pragma unroll
        for (int j = 0; j < kQuad; j += 2) {
          const auto pair = [&](const Quads& values) {
            return float2{__uint_as_float(values[i][j]), __uint_as_float(values[i][j + 1])};
          };
          // Codes past the end of K must come to something finite.
          const float2 scale = spots[i].inside ? pair(scales) : float2{};
          ptx::store_shared(to + (2 * quad + j / 2) * kEntryBytes, entry(scale, pair(zeros)));
        }
      }
    } while ((first += kAtOnce * kWarpThreads) < table_.quads);
  }

 private:
  static constexpr int kQuad = 4;
  using Quads = uint32_t[kAtOnce][kQuad];

  struct Spot {
    uint32_t fine, coarse_block;
    bool inside;
  };

  static __device__ uintptr_t matrix(const ScaleSource& source, uint32_t member,
                                     const OuterIndex& outer) {
    return source.tensor.address_of(member) + (source.outer.offset(outer) << source.element_shift);
  }

  __device__ bool along_k() const { return params_.form.table_along_k; }

  __device__ uint4 entry(float2 scale, float2 zero) const {
    using Integers = IntegerCodes<kType>;
    const ScaleMath math = params_.form.math;
    if (math == ScaleMath::kFloats) {
      return {__float_as_uint(scale.x), __float_as_uint(scale.y), __float_as_uint(-zero.x),
              __float_as_uint(-zero.y)};
    }
    const DType code = params_.code_type;
    const float2 bias = is_integer_code(code)
                            ? float2{Integers::bias(code, zero.x), Integers::bias(code, zero.y)}
                            : float2{};
    const auto entry = PairEntry<kType>::make(scale, bias, math);
    return {entry.scale, entry.bias, entry.rest};
  }

  __device__ bool has_scales_along_k() const {
    return (table_.scale.coarse_stride | table_.zero.coarse_stride) != 0;
  }

  // What lies past an edge takes the last scale, and is never stored or meets only zeros.
  __device__ Spot locate(uint32_t k, uint32_t line, uint32_t along) const {
    const uint32_t coarse = (along_k() ? row_ : k) + (line << params_.granule_shift);
    return {min_of((along_k() ? k : row_) + along, (table_.fine_size - 1) / kQuad * kQuad),
            params_.coarse_block(min_of(coarse, table_.coarse_size - 1)).quotient,
            coarse < table_.coarse_size};
  }

  __device__ uintptr_t address(const ScaleSource& source, uintptr_t matrix, const Spot& spot,
                               int neighbour) const {
    const uint32_t fine =
        table_.fine_block(min_of(spot.fine + neighbour, table_.fine_size - 1)).quotient;
    return matrix + ((spot.coarse_block * source.coarse_stride + fine * source.fine_stride)
                     << source.element_shift);
  }

  // Leaves the bits as they lie, so that nothing waits for them.
  __device__ void load(const ScaleSource& source, uintptr_t matrix, const Spot (&spots)[kAtOnce],
                       Quads& bits) const {
    if (!source.tensor.present) return;
    if (source.element_shift == 0) return load_as<uint8_t, uint32_t>(source, matrix, spots, bits);
    if (source.element_shift == 1) return load_as<uint16_t, uint2>(source, matrix, spots, bits);
    load_as<uint32_t, uint4>(source, matrix, spots, bits);
  }

  template <class Element, class Vector>
  __device__ void load_as(const ScaleSource& source, uintptr_t matrix, const Spot (&spots)[kAtOnce],
                          Quads& bits) const {
    if (table_.in_vectors) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int64_t index = spots[i].coarse_block * source.coarse_stride + spots[i].fine;
        const Vector vector = *ptx::global_pointer<Vector>(matrix + index * sizeof(Element));
#pragma unroll
        for (int j = 0; j < sizeof(Element); ++j)
          bits[i][j] = reinterpret_cast<const uint32_t*>(&vector)[j];
      }
      return;
    }
    for_each([&](int i, int j) {
      bits[i][j] = *ptx::global_pointer<Element>(address(source, matrix, spots[i], j));
    });
  }

  __device__ void to_floats(const ScaleSource& source, Quads& bits, float absent) const {
    const auto convert = [&](auto value_of) {
      for_each([&](int i, int j) { bits[i][j] = __float_as_uint(value_of(bits[i][j])); });
    };
    if (!source.tensor.present) return convert([&](uint32_t) { return absent; });
    // Each element comes to the low end of its own word, from the last to the first.
    if (table_.in_vectors && source.element_shift == 0) {
      for_each([&](int i, int j) { bits[i][3 - j] = bits[i][0] >> 8 * (3 - j); });
    } else if (table_.in_vectors && source.element_shift == 1) {
      for_each([&](int i, int j) { bits[i][3 - j] = bits[i][(3 - j) / 2] >> 16 * ((3 - j) % 2); });
    }
    const DType type = source.tensor.dtype;
    if (type == DType::kBF16) return convert([](uint32_t x) { return __uint_as_float(x << 16); });
    if (type == DType::kF16)
      return convert([](uint32_t x) { return __half2float(__ushort_as_half(x)); });
    if (type == DType::kU8) return convert([](uint32_t x) -> float { return x & 0xFF; });
    if (type == DType::kI8)
      return convert([](uint32_t x) -> float { return static_cast<int8_t>(x); });
    if (type == DType::kE8M0) return convert([](uint32_t x) { return e8m0_value(x & 0xFF); });
    if (type == DType::kI32)
      return convert([](uint32_t x) -> float { return static_cast<int32_t>(x); });
  }

  static __device__ void for_each(auto body) {
#pragma unroll
    for (int i = 0; i < kAtOnce * kQuad; ++i) body(i / kQuad, i % kQuad);
  }

  const MixedLoaderParams& params_;
  const TableParams& table_;
  uintptr_t scales_, zeros_;
  uint32_t row_;
};

}  // namespace jaxgemm
