#pragma once

#include <type_traits>

#include "core/dtype.h"

namespace jaxgemm::ptx {

template <DType kType>
struct OperandTypes;
template <>
struct OperandTypes<DType::kF16> {
  static constexpr char kSuffix[] = ".f16.f16";
};
template <>
struct OperandTypes<DType::kBF16> {
  static constexpr char kSuffix[] = ".bf16.bf16";
};

// A thread's part of 16 x 8 sums. Those in f16 are pairs.
template <DType kSumType>
using MmaSum = std::conditional_t<kSumType == DType::kF32, float[4],
                                  std::conditional_t<kSumType == DType::kI32, int[4], uint32_t[2]>>;

// Each of these is d[16, 8] += a[16, K] b[8, K]^T by one warp, where K takes 32 bytes. sm_75 has
// smaller instructions, and only for f16 and int8.
template <DType kType>
__device__ __forceinline__ void mma(float (&d)[4], const uint32_t* a, const uint32_t* b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kType == DType::kF32) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
        " {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32%10.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
        " {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),
          "C"(OperandTypes<kType>::kSuffix));
  }
#else
  static_assert(kType == DType::kF16);
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6},"
        " {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
  }
#endif
}

template <DType kType>
__device__ __forceinline__ void mma(uint32_t (&d)[2], const uint32_t* a, const uint32_t* b) {
  static_assert(kType == DType::kF16);
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7},"
      " {%0, %1};"
      : "+r"(d[0]), "+r"(d[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

template <DType kType>
__device__ __forceinline__ void mma(int (&d)[4], const uint32_t* a, const uint32_t* b) {
  static_assert(kType == DType::kI8);
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      " {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1])
        : "r"(a[i]), "r"(b[i / 2]));
  }
#endif
}

// Adds half of tf32's last place, so that the tensor cores round to nearest when they truncate.
// cvt.rna.tf32 would leave a NaN as it is, and one with only low bits set would be cut to an
// infinity. Here adding zero sets all of a NaN's bits, and `max` keeps them from overflowing.
__device__ __forceinline__ uint32_t round_to_tf32(uint32_t bits) {
  asm("{.reg .b32 x; add.rn.f32 %0, %0, 0f00000000; add.s32 x, %0, 0x1000; max.s32 %0, x, %0;}"
      : "+r"(bits));
  return bits;
}

}  // namespace jaxgemm::ptx
