// Warpgroup matrix instructions. The toolkit's cuda::ptx has none.
#pragma once

#include "ptx/mma.cuh"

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

// Likewise for a register operand, which must be complete before the fence.
__device__ __forceinline__ void pin(uint32_t& operand) {
  asm volatile("" : "+r"(operand)::"memory");
}

// A matrix in shared memory, in groups of 8 rows of 128 swizzled bytes.
struct WgmmaDescriptor {
  uint32_t low;

  __device__ WgmmaDescriptor plus(uint32_t bytes) const { return {low + (bytes >> 4)}; }
  __device__ uint64_t bits() const {
    constexpr uint32_t kHigh = 1024 >> 4 | 1u << 30;
    uint64_t both;
    asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "n"(kHigh));
    return both;
  }
};

// `leading_bytes` lie between the panels of an MN-major matrix; a K-major one ignores them.
__device__ __forceinline__ WgmmaDescriptor wgmma_descriptor(uint32_t address,
                                                            uint32_t leading_bytes) {
  return {(address & 0x3FFFF) >> 4 | (leading_bytes >> 4) << 16};
}

// clang-format off
#define JAXGEMM_NAMES_8 "%0,%1,%2,%3"
#define JAXGEMM_NAMES_16 JAXGEMM_NAMES_8 ",%4,%5,%6,%7"
#define JAXGEMM_NAMES_32 JAXGEMM_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define JAXGEMM_NAMES_48 JAXGEMM_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define JAXGEMM_NAMES_64 JAXGEMM_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define JAXGEMM_NAMES_80 JAXGEMM_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define JAXGEMM_NAMES_96 JAXGEMM_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define JAXGEMM_NAMES_112 JAXGEMM_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define JAXGEMM_NAMES_128 JAXGEMM_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define JAXGEMM_NAMES_144 JAXGEMM_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define JAXGEMM_NAMES_160 JAXGEMM_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define JAXGEMM_NAMES_176 JAXGEMM_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define JAXGEMM_NAMES_192 JAXGEMM_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define JAXGEMM_NAMES_208 JAXGEMM_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define JAXGEMM_NAMES_224 JAXGEMM_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define JAXGEMM_NAMES_240 JAXGEMM_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define JAXGEMM_NAMES_256 JAXGEMM_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
// `C` is their constraint.
#define JAXGEMM_SUMS_4(C, i) C(d[i]), C(d[i + 1]), C(d[i + 2]), C(d[i + 3])
#define JAXGEMM_SUMS_8(C, i) JAXGEMM_SUMS_4(C, i), JAXGEMM_SUMS_4(C, i + 4)
#define JAXGEMM_SUMS_N8(C) JAXGEMM_SUMS_4(C, 0)
#define JAXGEMM_SUMS_N16(C) JAXGEMM_SUMS_8(C, 0)
#define JAXGEMM_SUMS_N32(C) JAXGEMM_SUMS_N16(C), JAXGEMM_SUMS_8(C, 8)
#define JAXGEMM_SUMS_N48(C) JAXGEMM_SUMS_N32(C), JAXGEMM_SUMS_8(C, 16)
#define JAXGEMM_SUMS_N64(C) JAXGEMM_SUMS_N48(C), JAXGEMM_SUMS_8(C, 24)
#define JAXGEMM_SUMS_N80(C) JAXGEMM_SUMS_N64(C), JAXGEMM_SUMS_8(C, 32)
#define JAXGEMM_SUMS_N96(C) JAXGEMM_SUMS_N80(C), JAXGEMM_SUMS_8(C, 40)
#define JAXGEMM_SUMS_N112(C) JAXGEMM_SUMS_N96(C), JAXGEMM_SUMS_8(C, 48)
#define JAXGEMM_SUMS_N128(C) JAXGEMM_SUMS_N112(C), JAXGEMM_SUMS_8(C, 56)
#define JAXGEMM_SUMS_N144(C) JAXGEMM_SUMS_N128(C), JAXGEMM_SUMS_8(C, 64)
#define JAXGEMM_SUMS_N160(C) JAXGEMM_SUMS_N144(C), JAXGEMM_SUMS_8(C, 72)
#define JAXGEMM_SUMS_N176(C) JAXGEMM_SUMS_N160(C), JAXGEMM_SUMS_8(C, 80)
#define JAXGEMM_SUMS_N192(C) JAXGEMM_SUMS_N176(C), JAXGEMM_SUMS_8(C, 88)
#define JAXGEMM_SUMS_N208(C) JAXGEMM_SUMS_N192(C), JAXGEMM_SUMS_8(C, 96)
#define JAXGEMM_SUMS_N224(C) JAXGEMM_SUMS_N208(C), JAXGEMM_SUMS_8(C, 104)
#define JAXGEMM_SUMS_N240(C) JAXGEMM_SUMS_N224(C), JAXGEMM_SUMS_8(C, 112)
#define JAXGEMM_SUMS_N256(C) JAXGEMM_SUMS_N240(C), JAXGEMM_SUMS_8(C, 120)
// The arguments after a width are the numbers of the inputs, which follow the accumulators.
#define JAXGEMM_EACH_WIDTH(F) \
  F(16, 8, 9, 10, 11, 12, 13, 14, 15); F(32, 16, 17, 18, 19, 20, 21, 22, 23); \
  F(48, 24, 25, 26, 27, 28, 29, 30, 31); F(64, 32, 33, 34, 35, 36, 37, 38, 39); \
  F(80, 40, 41, 42, 43, 44, 45, 46, 47); F(96, 48, 49, 50, 51, 52, 53, 54, 55); \
  F(112, 56, 57, 58, 59, 60, 61, 62, 63); F(128, 64, 65, 66, 67, 68, 69, 70, 71); \
  F(144, 72, 73, 74, 75, 76, 77, 78, 79); F(160, 80, 81, 82, 83, 84, 85, 86, 87); \
  F(176, 88, 89, 90, 91, 92, 93, 94, 95); F(192, 96, 97, 98, 99, 100, 101, 102, 103); \
  F(208, 104, 105, 106, 107, 108, 109, 110, 111); F(224, 112, 113, 114, 115, 116, 117, 118, 119); \
  F(240, 120, 121, 122, 123, 124, 125, 126, 127); F(256, 128, 129, 130, 131, 132, 133, 134, 135)
#define JAXGEMM_WGMMA(n, A, B, ACCUMULATE, TRANSPOSE_A, TRANSPOSE_B, TYPES, ...) \
  if constexpr (kN == n) asm volatile( \
      "{.reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0;\n" \
      "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32%" #TYPES " {" JAXGEMM_NAMES_##n "}, " \
      "%" #A ", %" #B ", p, 1, 1, %" #TRANSPOSE_A ", %" #TRANSPOSE_B ";}" \
      : JAXGEMM_SUMS_N##n("+f") \
      : "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{kTransposeA}), "n"(int{kTransposeB}), \
        "C"(OperandTypes<kType>::kSuffix))
#define JAXGEMM_WGMMA_FROM_REGISTERS(n, A0, A1, A2, A3, B, ACCUMULATE, TYPES, TRANSPOSE_B) \
  if constexpr (kN == n) asm volatile( \
      "wgmma.mma_async.sync.aligned.m64n" #n "%" #TYPES " {" JAXGEMM_NAMES_##n "}, " \
      "{%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B ", %" #ACCUMULATE ", 1, 1%" #TRANSPOSE_B ";" \
      : JAXGEMM_SUMS_N##n("+f") \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAccumulate}), \
        "C"(RegisterForm<kType>::kTypes), "C"(kLastOperand<kType != DType::kF32, kTransposeB>))
// clang-format on

// d[64, kN] = a[64, 16] b[kN, 16]^T, plus d if `accumulate`. A transposed operand is MN-major.
template <int kN, DType kType, bool kTransposeA, bool kTransposeB, int kSums>
__device__ __forceinline__ void wgmma(float (&d)[kSums], uint64_t a, uint64_t b, bool accumulate) {
  static_assert(kN % 16 == 0 && kN <= 256 && kN / 2 <= kSums);
  JAXGEMM_EACH_WIDTH(JAXGEMM_WGMMA);
}

template <DType kType>
struct RegisterForm;
template <>
struct RegisterForm<DType::kF16> {
  static constexpr char kTypes[] = "k16.f32.f16.f16";
};
template <>
struct RegisterForm<DType::kBF16> {
  static constexpr char kTypes[] = "k16.f32.bf16.bf16";
};
template <>
struct RegisterForm<DType::kF32> {
  static constexpr char kTypes[] = "k8.f32.tf32.tf32";
};

// The last operand says whether b is transposed, which only a 16-bit one can be.
template <bool kCanTranspose, bool kTransposes>
inline constexpr char kLastOperand[] = {kCanTranspose ? ',' : ' ',
                                        kCanTranspose ? '0' + kTransposes : ' ', 0};

// The same with `a` in four registers, which must stay as they are until it is done. It also takes
// tf32, with a K of 8.
template <int kN, DType kType, bool kTransposeB, bool kAccumulate, int kSums>
__device__ __forceinline__ void wgmma_from_registers(float (&d)[kSums], const uint32_t* a,
                                                     uint64_t b) {
  static_assert((kN == 8 || kN % 16 == 0) && kN <= 256 && kN / 2 <= kSums);
  static_assert(kType != DType::kF32 || !kTransposeB);
  JAXGEMM_WGMMA_FROM_REGISTERS(8, 4, 5, 6, 7, 8, 9, 10, 11);
  JAXGEMM_EACH_WIDTH(JAXGEMM_WGMMA_FROM_REGISTERS);
}

// wgmma for tf32, fp8 and 8-bit integers, which must be K-major.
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
