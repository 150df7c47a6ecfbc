// The plain way to quantize: each block on its own. It compiles for the host too, where tests
// without a GPU run it.
#pragma once

#include "device/element.h"
#include "passes/quantize.h"

namespace jaxgemm {

class ReferenceQuantization {
 public:
  explicit ReferenceQuantization(const Quantization& problem)
      : problem_(problem),
        down_(ceil_div<int64_t>(problem.rows, problem.block_rows)),
        across_(ceil_div<int64_t>(problem.columns, problem.block_columns)) {}

  // Of the scales.
  JAXGEMM_HOST_DEVICE int64_t elements() const { return problem_.matrices * down_ * across_; }

  // That scale, and the codes under it.
  JAXGEMM_HOST_DEVICE void compute(int64_t block) const {
    const Quantization& p = problem_;
    float largest = 0;
    for_each_element(block, [&](float x, uint8_t&) {
      if (std::isnan(x) || (std::isfinite(x) && fabsf(x) > largest)) largest = fabsf(x);
    });
    const Fp8Scale scale = p.rounding.scale(largest);
    for_each_element(block, [&](float x, uint8_t& code) {
      code = fp8_pair(p.rounding.code_type, scale.steps(x), 0) & scale.code_mask();
    });
    reinterpret_cast<float*>(p.scales)[block] = scale.value;
  }

 private:
  template <class Body>
  JAXGEMM_HOST_DEVICE void for_each_element(int64_t block, Body body) const {
    const Quantization& p = problem_;
    const int64_t band = block / across_, matrix = band / down_;
    const int64_t top = band % down_ * p.block_rows, left = block % across_ * p.block_columns;
    for (int64_t row = top; row < min_of(top + p.block_rows, p.rows); ++row) {
      for (int64_t column = left; column < min_of(left + p.block_columns, p.columns); ++column) {
        const int64_t index = (matrix * p.rows + row) * p.columns + column;
        body(load_element(p.x, p.dtype, index), reinterpret_cast<uint8_t*>(p.codes)[index]);
      }
    }
  }

  Quantization problem_;
  int64_t down_, across_;  // a matrix, in blocks
};

// For any GPU. They throw CudaError.
void launch_reference_quantize(const Quantization& problem, cudaStream_t stream);
void load_reference_quantize();

}  // namespace jaxgemm
