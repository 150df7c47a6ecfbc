// A 2-D convolution as a batch of implicit products: pixels by taps and channels, by output
// channels.
//
// A dilated input, such as a strided convolution's gradient has, is zeros but for every few places.
// So outputs fall into phases, each of which meets the input under taps of its own. A phase is an
// undilated convolution with those taps alone, and no zero is ever multiplied.
#pragma once

#include "core/fast_divmod.h"

namespace jaxgemm {

// These keep all the arithmetic below within 31 bits.
inline constexpr int64_t kMostConvStep = 1 << 15, kMostConvExtent = 1 << 29;

// Along one axis, output p has tap r at (p * stride + r * tap_dilation - padding) / input_dilation.
struct WindowAxis {
  int64_t stride, input_dilation, tap_dilation, padding;
};

// Output `phase + j * output_step` has its i-th tap, `first_tap + i * tap_step` of the filter, at
// input `first_input + j * input_step + i * reach_step`.
class PhasedAxis {
 public:
  struct Phase {
    uint32_t taps, first_tap;
    int32_t first_input;
  };

  PhasedAxis() = default;
  PhasedAxis(const WindowAxis& window, uint32_t inputs, uint32_t taps, uint32_t outputs,
             bool flips);

  JAXGEMM_HOST_DEVICE Phase phase(uint32_t index) const {
    const auto [whole, part] = input_dilation_(index * stride_ + padding_rest_);
    const auto [units, unreachable] = common_factor_(part);
    const uint32_t tap = period_(units * solver_).remainder;
    if (unreachable > 0 || tap >= taps) return {};
    return {
        period_(taps - 1 - tap).quotient + 1, tap_step < 0 ? taps - 1 - tap : tap,
        static_cast<int32_t>(whole + period_(units + tap * reach_step).quotient) - whole_padding_};
  }

  uint32_t inputs = 0, taps = 0, outputs = 0;
  uint32_t output_step = 0, input_step = 0, reach_step = 0;
  int32_t tap_step = 0;
  FastDivmod phases, length;  // of the longest phase

 private:
  uint32_t stride_ = 0, padding_rest_ = 0;
  int32_t whole_padding_ = 0;  // in inputs, rounded up
  // Tap r meets an input where r * tap_dilation + part is a multiple of input_dilation. Without the
  // two dilations' common factor, that is where r is units * solver, modulo the period.
  FastDivmod input_dilation_, common_factor_, period_;
  uint32_t solver_ = 0;
};

struct Convolution {
  // Within a phase.
  struct Pixel {
    uint32_t image, y, x;
  };
  struct Phase {
    PhasedAxis::Phase y, x;

    JAXGEMM_HOST_DEVICE uint32_t taps() const { return y.taps * x.taps; }
  };
  static constexpr uint32_t kNoPixel = UINT32_MAX;

  uint32_t images = 0;  // 0 if the product is no convolution
  bool contracts_last = false;
  PhasedAxis y, x;

  JAXGEMM_HOST_DEVICE uint32_t phases() const { return y.phases.divisor() * x.phases.divisor(); }

  JAXGEMM_HOST_DEVICE Phase phase(uint32_t index) const {
    const auto [down, across] = x.phases(index);
    return {y.phase(down), x.phase(across)};
  }

  JAXGEMM_HOST_DEVICE Pixel pixel(uint32_t row) const {
    const auto [line, across] = x.length(row);
    const auto [image, down] = y.length(line);
    return {image, down, across};
  }

  // Of the filter, for a phase's tap that is so far down and across.
  JAXGEMM_HOST_DEVICE uint32_t tap(const Phase& phase, uint32_t down, uint32_t across) const {
    return (phase.y.first_tap + down * y.tap_step) * x.taps + phase.x.first_tap +
           across * x.tap_step;
  }

  // These two count the pixels of all images. This one is -1 in the padding.
  JAXGEMM_HOST_DEVICE int64_t input_pixel(const Phase& phase, const Pixel& at, uint32_t down,
                                          uint32_t across) const {
    const uint32_t row = phase.y.first_input + at.y * y.input_step + down * y.reach_step,
                   column = phase.x.first_input + at.x * x.input_step + across * x.reach_step;
    if (at.image >= images || row >= y.inputs || column >= x.inputs) return -1;
    return (int64_t{at.image} * y.inputs + row) * x.inputs + column;
  }

  // A phase that is shorter than the longest has rows that stand for no pixel.
  JAXGEMM_HOST_DEVICE uint32_t output_pixel(uint32_t phase, const Pixel& at) const {
    const auto [down, across] = x.phases(phase);
    const uint32_t row = down + at.y * y.output_step, column = across + at.x * x.output_step;
    if (at.image >= images || row >= y.outputs || column >= x.outputs) return kNoPixel;
    return (at.image * y.outputs + row) * x.outputs + column;
  }
};

// What TMA's im2col mode needs to know of an axis. It walks the same pixels for every phase, from
// `lower` to `upper` past the last input, and each tap adds an offset to them.
struct PixelBox {
  int64_t lower, upper, most_offset;

  explicit PixelBox(const PhasedAxis& axis);
};

}  // namespace jaxgemm
