// The phases of an axis give each output exactly the taps and inputs of the definition, on every
// small window and at the limits.
#include <random>
#include <utility>
#include <vector>

#include "check.h"
#include "problem/convolution.h"

namespace {

using namespace jaxgemm;
using Terms = std::vector<std::pair<int64_t, int64_t>>;  // taps, with their inputs

Terms by_definition(const WindowAxis& window, int64_t taps, bool flips, int64_t output) {
  Terms terms;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t place = output * window.stride + tap * window.tap_dilation - window.padding;
    if (place % window.input_dilation == 0)
      terms.emplace_back(flips ? taps - 1 - tap : tap, place / window.input_dilation);
  }
  return terms;
}

void check_output(const WindowAxis& window, const PhasedAxis& axis, const PixelBox& box, bool flips,
                  uint32_t output) {
  const auto check = [&](bool holds) {
    CHECK(holds, "stride %ld, dilations %ld and %ld, padding %ld, %u taps, output %u\n",
          window.stride, window.input_dilation, window.tap_dilation, window.padding, axis.taps,
          output);
  };
  const int64_t index = output % axis.output_step, along = output / axis.output_step;
  check(index < axis.phases.divisor() && along < axis.length.divisor());
  const PhasedAxis::Phase phase = axis.phase(index);
  Terms terms;
  for (int64_t i = 0; i < phase.taps; ++i) {
    const int64_t reach = phase.first_input + i * axis.reach_step;
    terms.emplace_back(phase.first_tap + i * axis.tap_step, reach + along * axis.input_step);
    check(reach >= box.lower && reach - box.lower <= box.most_offset);
  }
  check(terms == by_definition(window, axis.taps, flips, output));
  check(box.lower + along * axis.input_step < axis.inputs + box.upper);
}

}  // namespace

int main() {
  int windows = 0;
  for (int64_t code = 0; code < 6 * 6 * 6 * 13 * 7; ++code, ++windows) {
    const WindowAxis window{1 + code % 6, 1 + code / 6 % 6, 1 + code / 36 % 6, code / 216 % 13 - 4};
    const uint32_t taps = 1 + code / 216 / 13, outputs = 1 + code % 17;
    const PhasedAxis axis(window, 9, taps, outputs, taps % 2);
    for (uint32_t output = 0; output < outputs; ++output)
      check_output(window, axis, PixelBox(axis), taps % 2, output);
  }

  std::mt19937 random(10);
  const auto step = [&]() -> int64_t {
    return random() % 3 ? kMostConvStep - random() % 5 : 1 + random() % 3;
  };
  for (int i = 0; i < 200; ++i, ++windows) {
    const WindowAxis window{step(), step(), step(), (i % 3 - 1) * (kMostConvExtent - i % 2)};
    const uint32_t taps = std::min(kMostConvStep, kMostConvExtent / window.tap_dilation),
                   outputs = kMostConvExtent / window.stride;
    const PhasedAxis axis(window, kMostConvExtent / window.input_dilation, taps, outputs, i % 2);
    const PixelBox box(axis);
    for (uint32_t output : {0u, axis.phases.divisor() - 1, outputs / 2, outputs - 1})
      check_output(window, axis, box, i % 2, output);
  }
  std::printf("checked %d windows\n", windows);
}
