#pragma once

namespace jaxgemm {

__device__ __forceinline__ void add_slice(float* sums, float4 slice) {
  sums[0] += slice.x;
  sums[1] += slice.y;
  sums[2] += slice.z;
  sums[3] += slice.w;
}

}  // namespace jaxgemm
