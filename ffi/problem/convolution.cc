#include "problem/convolution.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace jaxgemm {
namespace {

// Of a value that shares no factor with the modulus.
int64_t modular_inverse(int64_t value, int64_t modulus) {
  int64_t inverse = 0, next = 1;
  for (int64_t x = modulus, y = value % modulus; y > 0; x = std::exchange(y, x % y))
    inverse = std::exchange(next, inverse - x / y * next);
  return (inverse + modulus) % modulus;
}

}  // namespace

PhasedAxis::PhasedAxis(const WindowAxis& window, uint32_t inputs, uint32_t taps, uint32_t outputs,
                       bool flips)
    : inputs(inputs), taps(taps), outputs(outputs), stride_(window.stride) {
  const auto [stride, dilation, tap_dilation, padding] = window;
  const int64_t common_factor = std::gcd(tap_dilation, dilation), period = dilation / common_factor;
  output_step = dilation / std::gcd(stride, dilation);
  input_step = stride / std::gcd(stride, dilation);
  reach_step = tap_dilation / common_factor;
  tap_step = flips ? -period : period;
  phases = FastDivmod(std::min(output_step, outputs));
  length = FastDivmod(ceil_div(outputs, output_step));
  padding_rest_ = (dilation - padding % dilation) % dilation;
  whole_padding_ = (padding + padding_rest_) / dilation;
  input_dilation_ = FastDivmod(dilation);
  common_factor_ = FastDivmod(common_factor);
  period_ = FastDivmod(period);
  solver_ = (period - modular_inverse(reach_step, period)) % period;
}

PixelBox::PixelBox(const PhasedAxis& axis) : lower(INT32_MAX) {
  int64_t last = INT32_MIN;
  for (uint32_t index = 0; index < axis.phases.divisor(); ++index) {
    const PhasedAxis::Phase phase = axis.phase(index);
    if (phase.taps == 0) continue;
    lower = std::min<int64_t>(lower, phase.first_input);
    last = std::max(last, phase.first_input + int64_t{phase.taps - 1} * axis.reach_step);
  }
  if (last < lower) lower = last = 0;
  upper = lower + int64_t{axis.length.divisor() - 1} * axis.input_step - (axis.inputs - 1);
  most_offset = last - lower;
}

}  // namespace jaxgemm
