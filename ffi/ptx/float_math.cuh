// exp2 and reciprocal are good to about 2^-22, and take subnormal numbers for zero.
#pragma once

namespace jaxgemm::ptx {

__device__ __forceinline__ float exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ __forceinline__ float reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ __forceinline__ float max_or_nan(float x, float y) {
  float larger;
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(x), "f"(y));
#else
  larger = x <= y ? y : x;
#endif
  return larger;
}

}  // namespace jaxgemm::ptx
