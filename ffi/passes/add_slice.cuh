#pragma once

namespace jaxgemm {

__device__ __forceinline__ void add_slice(float* sums, float4 slice) {
  sums[0] += slice.x;
  sums[1] += slice.y;
  sums[2] += slice.z;
  sums[3] += slice.w;
}

// Of int32 sums, whose bits the floats only carry.
__device__ __forceinline__ void add_integer_slice(float* sums, float4 slice) {
  const float terms[] = {slice.x, slice.y, slice.z, slice.w};
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sums[i] = __uint_as_float(__float_as_uint(sums[i]) + __float_as_uint(terms[i]));
}

}  // namespace jaxgemm
