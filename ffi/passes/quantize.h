#pragma once

#include <cuda_fp8.h>
#include <cuda_runtime_api.h>

#include <cfloat>
#include <cmath>

#include "core/dtype.h"

namespace jaxgemm {

// The arithmetic of `quantize` to fp8, on the host or the device. jaxgemm/_quant/fp8_rounding.py
// has the same in XLA's ops.
struct Fp8Scale {
  float value, reciprocal;

  // The codes under a NaN scale are zeros.
  JAXGEMM_HOST_DEVICE uint8_t code_mask() const { return value == value ? 0xFF : 0; }

  // x / value. Without the correction, quotients near a tie would take the wrong code.
  JAXGEMM_HOST_DEVICE float steps(float x) const {
    const float guess = x * reciprocal;
    // An infinite x has a NaN excess, which fmaxf drops. These signs keep that of a zero.
    const float excess = fmaxf(fmaf(guess, value, -x), -FLT_MAX);
    return fmaf(-excess, reciprocal, guess);
  }
};

struct Fp8Rounding {
  DType code_type;
  float largest_scale;

  // `largest` is the block's largest finite magnitude, or NaN if it holds one.
  JAXGEMM_HOST_DEVICE Fp8Scale scale(float largest) const {
    const float per_top = code_type == DType::kE4M3 ? 1 / 448.f : 1 / 57344.f;
    const float value =
        largest > 0 ? fminf(fmaxf(largest * per_top, FLT_MIN), largest_scale) : largest + 1;
    return {value, 1 / value};
  }
};

// Rounds to nearest even and saturates, with `low` in the low byte.
JAXGEMM_HOST_DEVICE uint32_t fp8_pair(DType code_type, float low, float high) {
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE,
                                  code_type == DType::kE4M3 ? __NV_E4M3 : __NV_E5M2);
}

// The kernels take blocks of [1, up to kLongestQuantizedRun], [kQuantizedTile, 1] and
// [kQuantizedTile, kQuantizedTile].
inline constexpr int kLongestQuantizedRun = 32768, kQuantizedTile = 128;

// x and codes are dense [matrices, rows, columns], and scales has an f32 for each block.
struct Quantization {
  uintptr_t x, codes, scales;
  DType dtype;
  Fp8Rounding rounding;
  int64_t matrices, rows, columns;
  int block_rows, block_columns;
};

// Needs Hopper, and an x that is not empty. Throws CudaError or std::invalid_argument.
void launch_quantize(const Quantization& problem, cudaStream_t stream);
// All that it can launch on the current GPU.
void load_quantize();

}  // namespace jaxgemm
