// The scales and zeros of a kernel that scales its sums, which consumer threads read themselves, a
// round ahead. The four lanes of a quad have one each: for two rows in each of two batches.
#pragma once

#include "codes/code_values.cuh"
#include "device/element.h"
#include "ptx/memory.cuh"
#include "sm90/mixed/params.h"

namespace jaxgemm {

template <MixedConfig kConfig, DType kType>
class RoundScales {
 public:
  __device__ explicit RoundScales(const MixedLoaderParams& params) : params_(params) {}

  // `row` is the first of the thread's two, and `k` the start of its first round.
  __device__ __forceinline__ void start(uint32_t member, uint32_t batch, uint32_t row, uint32_t k) {
    const TableParams& table = params_.table;
    const OuterIndex outer = params_.outer.likely_first(batch);
    const uint32_t block =
        table.fine_block(min_of(row + lane_index() % 2, table.fine_size - 1)).quotient;
    const auto first_of = [&](const ScaleSource& source) -> uint32_t {
      return source.outer.offset(outer) + block * source.fine_stride;
    };
    member_ = member, scales_ = first_of(table.scale), zeros_ = first_of(table.zero);
    send_for(k, true);
  }

  // Takes up the round at `k`, and sends for the team's next.
  __device__ __forceinline__ void enter(uint32_t k, bool has_integers) {
    const Tensor &scale = params_.table.scale.tensor, &zero = params_.table.zero.tensor;
    // Codes past the end of K must come to something finite.
    scale_ = own_k(k) >= params_.k ? 0 : value_of_bits(scale_bits_, scale.dtype);
    if (has_integers) {
      const int point = zero.dtype == DType::kI8 ? static_cast<int8_t>(zero_bits_) : zero_bits_;
      const float bias = IntegerCodes<kType>::bias(params_.code_type, point);
      bias_ = ptx::round_pair<kType>(bias, bias);
    }
    send_for(k + kConfig.teams() * 2 * kBatchK, has_integers);
  }

  __device__ float2 scales(int odd) const { return {of(scale_, odd, 0), of(scale_, odd, 1)}; }
  // In both halves. It takes the zero away.
  __device__ uint32_t bias(int odd, int row) const { return of(bias_, odd, row); }

 private:
  static constexpr uint32_t kBatchK = kConfig.batch_steps() * kTileK;

  static __device__ uint32_t own_k(uint32_t round) { return round + lane_in_group() / 2 * kBatchK; }

  template <class Value>
  static __device__ Value of(Value own, int odd, int row) {
    return __shfl_sync(~0u, own, 2 * odd + row, kQuadLanes);
  }

  __device__ __forceinline__ void send_for(uint32_t k, bool has_integers) {
    const uint32_t block = params_.coarse_block(min_of(own_k(k), params_.k - 1)).quotient;
    const ScaleSource &scale = params_.table.scale, &zero = params_.table.zero;
    const auto address = [&](const ScaleSource& source, uint32_t first) {
      const uint32_t index = first + block * source.coarse_stride;
      return source.tensor.address_of(member_) + (index << source.element_shift);
    };
    if (scale.tensor.present)
      scale_bits_ = ptx::load_word_or_half(scale.element_shift == 2, address(scale, scales_));
    if (has_integers && zero.tensor.present)
      zero_bits_ = *ptx::global_pointer<uint8_t>(address(zero, zeros_));
  }

  const MixedLoaderParams& params_;
  uint32_t member_, scales_, zeros_;  // indices, since registers are scarce
  uint32_t scale_bits_ = __builtin_bit_cast(uint32_t, 1.0f), zero_bits_ = 0, bias_ = 0;
  float scale_;
};

}  // namespace jaxgemm
