#pragma once

#include <cuda_runtime_api.h>

#include "passes/fp8_rounding.h"

namespace jaxgemm {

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
