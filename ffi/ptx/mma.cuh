#pragma once

#include <cstdint>

#include "plan/dtype.h"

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

// d[16, 8] += a[16, 16] b[8, 16]^T, by one warp.
template <DType kType>
__device__ __forceinline__ void mma_16x8x16(float (&d)[4], const uint32_t (&a)[4],
                                            const uint32_t (&b)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32%10.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),
        "C"(OperandTypes<kType>::kSuffix));
}

}  // namespace jaxgemm::ptx
