// wgmma for tf32, fp8 and 8-bit integers, which must be K-major.
#pragma once

#include "ptx/wgmma.cuh"

namespace jaxgemm::ptx {

template <DType kType>
struct KMajorType;
template <>
struct KMajorType<DType::kF32> {
  static constexpr char kShape[] = "k8.f32", kName[] = ".tf32";
};
template <>
struct KMajorType<DType::kE4M3> {
  static constexpr char kShape[] = "k32.f32", kName[] = ".e4m3";
};
template <>
struct KMajorType<DType::kE5M2> {
  static constexpr char kShape[] = "k32.f32", kName[] = ".e5m2";
};
template <>
struct KMajorType<DType::kI8> {
  static constexpr char kShape[] = "k32.s32", kName[] = ".s8";
};
template <>
struct KMajorType<DType::kU8> {
  static constexpr char kShape[] = "k32.s32", kName[] = ".u8";
};

// clang-format off
#define JAXGEMM_WGMMA_K_MAJOR(C, SIGNS, n, A, B, ACCUMULATE, SHAPE, A_TYPE, B_TYPE) \
  if constexpr (kN == n) asm volatile( \
      "{.reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0;\n" \
      "wgmma.mma_async.sync.aligned.m64n" #n "%" #SHAPE "%" #A_TYPE "%" #B_TYPE \
      " {" JAXGEMM_NAMES_##n "}, %" #A ", %" #B ", p" SIGNS ";}" \
      : JAXGEMM_SUMS_N##n(C) \
      : "l"(a), "l"(b), "r"(int{accumulate}), "C"(KMajorType<kAType>::kShape), \
        "C"(KMajorType<kAType>::kName), "C"(KMajorType<kBType>::kName))
#define JAXGEMM_WGMMA_OF_ANY_WIDTH(C, SIGNS) \
  JAXGEMM_WGMMA_K_MAJOR(C, SIGNS, 32, 16, 17, 18, 19, 20, 21); \
  JAXGEMM_WGMMA_K_MAJOR(C, SIGNS, 64, 32, 33, 34, 35, 36, 37); \
  JAXGEMM_WGMMA_K_MAJOR(C, SIGNS, 96, 48, 49, 50, 51, 52, 53); \
  JAXGEMM_WGMMA_K_MAJOR(C, SIGNS, 128, 64, 65, 66, 67, 68, 69); \
  JAXGEMM_WGMMA_K_MAJOR(C, SIGNS, 192, 96, 97, 98, 99, 100, 101); \
  JAXGEMM_WGMMA_K_MAJOR(C, SIGNS, 256, 128, 129, 130, 131, 132, 133)
#define JAXGEMM_FP8_WGMMA_FROM_REGISTERS(n, A0, A1, A2, A3, B, ACCUMULATE, A_TYPE, B_TYPE) \
  asm volatile( \
      "{.reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0;\n" \
      "wgmma.mma_async.sync.aligned.m64n" #n "k32.f32%" #A_TYPE "%" #B_TYPE \
      " {" JAXGEMM_NAMES_##n "}, {%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B ", p, 1, 1;}" \
      : JAXGEMM_SUMS_N##n("+f") \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}), \
        "C"(KMajorType<kAType>::kName), "C"(KMajorType<kBType>::kName))
// clang-format on

// As TMA does when it loads tf32.
__device__ __forceinline__ uint32_t round_to_even_tf32(uint32_t bits) {
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

// d[64, kN] = a[64, K] b[kN, K]^T, plus d if `accumulate`, where K takes 32 bytes.
template <int kN, DType kAType, DType kBType, class Sum, int kSums>
__device__ __forceinline__ void wgmma_k_major(Sum (&d)[kSums], uint64_t a, uint64_t b,
                                              bool accumulate) {
  static_assert((kN % 64 == 0 || kN == 32 || kN == 96) && kN <= 256 && kN / 2 <= kSums);
  if constexpr (is_8_bit_integer(kAType)) {
    JAXGEMM_WGMMA_OF_ANY_WIDTH("+r", "");
  } else {
    JAXGEMM_WGMMA_OF_ANY_WIDTH("+f", ", 1, 1");
  }
}

// The same with `a` in four registers, which must stay as they are until it is done.
template <int kN, DType kAType, DType kBType>
__device__ __forceinline__ void fp8_wgmma_from_registers(float (&d)[kN / 2], const uint32_t (&a)[4],
                                                         uint64_t b, bool accumulate) {
  static_assert(kN == 16 || kN == 32 || kN == 64);
  if constexpr (kN == 16) JAXGEMM_FP8_WGMMA_FROM_REGISTERS(16, 8, 9, 10, 11, 12, 13, 14, 15);
  if constexpr (kN == 32) JAXGEMM_FP8_WGMMA_FROM_REGISTERS(32, 16, 17, 18, 19, 20, 21, 22, 23);
  if constexpr (kN == 64) JAXGEMM_FP8_WGMMA_FROM_REGISTERS(64, 32, 33, 34, 35, 36, 37, 38, 39);
}

}  // namespace jaxgemm::ptx
