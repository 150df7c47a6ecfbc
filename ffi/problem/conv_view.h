#pragma once

#include "problem/matrix_view.h"

namespace jaxgemm {

// As the handler's attributes give it. Both of these throw std::invalid_argument.
struct Window {
  WindowAxis axes[2];
  bool flips, contracts_last;

  Window(std::span<const int64_t> strides, std::span<const int64_t> input_dilation,
         std::span<const int64_t> tap_dilation, std::span<const int64_t> padding, bool flips,
         bool contracts_last);
};

// M is a phase's pixels, K the channels, the outer K the taps, and the batch the phases.
MatrixView view_convolution(const LabelledBuffer& x, const LabelledBuffer& w,
                            const LabelledBuffer& y, const Window& window);

}  // namespace jaxgemm
