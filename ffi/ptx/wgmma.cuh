// Warpgroup matrix instructions. The toolkit's cuda::ptx has none.
#pragma once

#include <cstdint>

#include "plan/dtype.h"

namespace jaxgemm::ptx {

__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStillRunning>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

// Keeps the compiler from moving uses of an accumulator across a fence or a wait.
__device__ __forceinline__ void pin(float& accumulator) {
  asm volatile("" : "+f"(accumulator)::"memory");
}

// Describes a matrix in shared memory with the 128-byte swizzle.
__device__ __forceinline__ uint64_t wgmma_descriptor(uint32_t address, uint32_t leading_bytes,
                                                     uint32_t stride_bytes) {
  const uint32_t low = (address & 0x3FFFF) >> 4 | (leading_bytes >> 4) << 16;
  const uint32_t high = stride_bytes >> 4 | 1u << 30;
  return uint64_t{high} << 32 | low;
}

// clang-format off
#define JAXGEMM_NAMES_64 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define JAXGEMM_NAMES_128 JAXGEMM_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define JAXGEMM_NAMES_192 JAXGEMM_NAMES_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define JAXGEMM_NAMES_256 JAXGEMM_NAMES_192 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define JAXGEMM_SUMS_8(i) \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
  "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define JAXGEMM_SUMS_32(i) \
  JAXGEMM_SUMS_8(i), JAXGEMM_SUMS_8(i + 8), JAXGEMM_SUMS_8(i + 16), JAXGEMM_SUMS_8(i + 24)
#define JAXGEMM_SUMS_N64 JAXGEMM_SUMS_32(0)
#define JAXGEMM_SUMS_N128 JAXGEMM_SUMS_N64, JAXGEMM_SUMS_32(32)
#define JAXGEMM_SUMS_N192 JAXGEMM_SUMS_N128, JAXGEMM_SUMS_32(64)
#define JAXGEMM_SUMS_N256 JAXGEMM_SUMS_N192, JAXGEMM_SUMS_32(96)
// The arguments after `n` are the numbers of the inputs, which follow the accumulators.
#define JAXGEMM_WGMMA(n, A, B, ACCUMULATE, TRANSPOSE_A, TRANSPOSE_B, TYPES) \
  asm volatile( \
      "{.reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0;\n" \
      "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32%" #TYPES " {" JAXGEMM_NAMES_##n "}, " \
      "%" #A ", %" #B ", p, 1, 1, %" #TRANSPOSE_A ", %" #TRANSPOSE_B ";}" \
      : JAXGEMM_SUMS_N##n \
      : "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{kTransposeA}), "n"(int{kTransposeB}), \
        "C"(WgmmaTypes<kType>::kSuffix))
// clang-format on

template <DType kType>
struct WgmmaTypes;
template <>
struct WgmmaTypes<DType::kF16> {
  static constexpr char kSuffix[] = ".f16.f16";
};
template <>
struct WgmmaTypes<DType::kBF16> {
  static constexpr char kSuffix[] = ".bf16.bf16";
};

// d[64, kN] = a[64, 16] b[kN, 16]^T, plus d if `accumulate`. A transposed operand is MN-major.
template <int kN, DType kType, bool kTransposeA, bool kTransposeB, int kSums>
__device__ __forceinline__ void wgmma(float (&d)[kSums], uint64_t a, uint64_t b, bool accumulate) {
  static_assert(kN % 64 == 0 && kN <= 256 && kN / 2 <= kSums);
  if constexpr (kN == 64) JAXGEMM_WGMMA(64, 32, 33, 34, 35, 36, 37);
  if constexpr (kN == 128) JAXGEMM_WGMMA(128, 64, 65, 66, 67, 68, 69);
  if constexpr (kN == 192) JAXGEMM_WGMMA(192, 96, 97, 98, 99, 100, 101);
  if constexpr (kN == 256) JAXGEMM_WGMMA(256, 128, 129, 130, 131, 132, 133);
}

}  // namespace jaxgemm::ptx
