// Register arrays need compile-time indices. These supply them.
#pragma once

#include "core/portable.h"

namespace jaxgemm {

template <int kValue>
struct Constant {
  __device__ constexpr operator int() const { return kValue; }
};

// Calls body(constant) for each of 0 to kEnd - 1.
template <int kEnd, class Body>
__device__ __forceinline__ void for_constants(Body body) {
  if constexpr (kEnd > 0) {
    for_constants<kEnd - 1>(body);
    body(Constant<kEnd - 1>{});
  }
}

// Calls body(constant) with the constant equal to `index`, which is in [kFirst, kEnd).
template <int kFirst, int kEnd, class Body>
__device__ __forceinline__ void with_constant(int index, Body body) {
  if constexpr (kFirst + 1 == kEnd) {
    body(Constant<kFirst>{});
  } else if (index == kEnd - 1) {
    body(Constant<kEnd - 1>{});
  } else {
    with_constant<kFirst, kEnd - 1>(index, body);
  }
}

}  // namespace jaxgemm
