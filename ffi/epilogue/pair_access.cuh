// Two neighbours in a row of a result or an addend.
#pragma once

#include "ptx/convert.cuh"
#include "ptx/memory.cuh"
#include "ptx/pair.cuh"

namespace jaxgemm {

// They are aligned together. Zeros, unless they are live.
template <DType kType>
__device__ __forceinline__ float2 load_pair(uintptr_t from, bool live) {
  if constexpr (kType == DType::kF32) {
    return live ? *ptx::global_pointer<float2>(from) : float2{};
  } else {
    return ptx::Pair<kType>::to_floats(live ? *ptx::global_pointer<uint32_t>(from) : 0);
  }
}

// Rounds two neighbours and stores those that are live. `at_once` takes both if the first is.
template <DType kType>
__device__ __forceinline__ void store_pair(uintptr_t to, float2 values, bool at_once, bool first,
                                           bool second) {
  if constexpr (kType == DType::kF32) {
    if (at_once) return ptx::store_global_if(first, to, values);
    ptx::store_global_if(first, to, __float_as_uint(values.x));
    ptx::store_global_if(second, to + 4, __float_as_uint(values.y));
  } else {
    const uint32_t word = ptx::round_pair<kType>(values.x, values.y);
    if (at_once) return ptx::store_global_if(first, to, word);
    ptx::store_global_if(first, to, static_cast<uint16_t>(word));
    ptx::store_global_if(second, to + 2, static_cast<uint16_t>(word >> 16));
  }
}

}  // namespace jaxgemm
