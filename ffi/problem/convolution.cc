#include "problem/convolution.h"

#include <numeric>
#include <utility>

#include "problem/matrix_view.h"

namespace jaxgemm {
namespace {

// Of a value that shares no factor with the modulus.
int64_t modular_inverse(int64_t value, int64_t modulus) {
  int64_t inverse = 0, next = 1;
  for (int64_t x = modulus, y = value % modulus; y > 0; x = std::exchange(y, x % y))
    inverse = std::exchange(next, inverse - x / y * next);
  return (inverse + modulus) % modulus;
}

void require_within(std::string_view what, double value, int64_t least, int64_t most) {
  if (value < least || value > most)
    refuse(what, " is ", static_cast<int64_t>(std::min(value, 9e18)), ", but must be from ", least,
           " to ", most);
}

void check_buffers(const LabelledBuffer& x, const LabelledBuffer& w, const LabelledBuffer& y,
                   bool contracts_last) {
  if (!is_16_bit(x.dtype) || w.dtype != x.dtype || !is_result_type(y.dtype))
    refuse("x, w and y are ", jax_name(x.dtype), ", ", jax_name(w.dtype), " and ",
           jax_name(y.dtype),
           ", but x and w must both be float16 or both bfloat16, and y one of those or float32");
  for (const LabelledBuffer* buffer : {&x, &w, &y}) {
    require_within("the rank of x, w or y", buffer->shape.size(), 4, 4);
    for (int64_t size : buffer->shape)
      require_within("a dimension of x, w or y", size, 1, kMostConvExtent);
  }
  const int64_t channels = w.shape[contracts_last ? 3 : 2],
                outputs = w.shape[contracts_last ? 2 : 3];
  if (x.shape[3] != channels || y.shape[3] != outputs || y.shape[0] != x.shape[0])
    refuse("w takes ", channels, " channels to ", outputs, ", but x has ", x.shape[0],
           " images of ", x.shape[3], " channels, and y ", y.shape[0], " of ", y.shape[3]);
  require_within("the count of y's pixels", 1.0 * y.shape[0] * y.shape[1] * y.shape[2], 1,
                 kMostConvExtent);
  require_within("taps times channels", 1.0 * w.shape[0] * w.shape[1] * channels, 1,
                 kMostConvExtent);
}

PhasedAxis phased_axis(const Window& window, int axis, int64_t inputs, int64_t taps,
                       int64_t outputs) {
  const WindowAxis& own = window.axes[axis];
  for (int64_t span : {(inputs - 1) * own.input_dilation, (taps - 1) * own.tap_dilation,
                       (outputs - 1) * own.stride})
    require_within("a dilated or strided size", span + 1, 1, kMostConvExtent);
  return {own, static_cast<uint32_t>(inputs), static_cast<uint32_t>(taps),
          static_cast<uint32_t>(outputs), window.flips};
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

Window::Window(std::span<const int64_t> strides, std::span<const int64_t> input_dilation,
               std::span<const int64_t> tap_dilation, std::span<const int64_t> padding, bool flips,
               bool contracts_last)
    : flips(flips), contracts_last(contracts_last) {
  for (auto values : {strides, input_dilation, tap_dilation, padding})
    require_within("the count of a window's axes", values.size(), 2, 2);
  for (int i = 0; i < 2; ++i) {
    axes[i] = {strides[i], input_dilation[i], tap_dilation[i], padding[i]};
    for (int64_t step : {strides[i], input_dilation[i], tap_dilation[i]})
      require_within("a stride or a dilation", step, 1, kMostConvStep);
    require_within("a padding", padding[i], -kMostConvExtent, kMostConvExtent);
  }
}

MatrixView view_convolution(const LabelledBuffer& x, const LabelledBuffer& w,
                            const LabelledBuffer& y, const Window& window) {
  check_buffers(x, w, y, window.contracts_last);
  const int64_t images = x.shape[0], channels = x.shape[3], outputs = y.shape[3];
  MatrixView view{};
  for (const auto& [role, buffer] : {std::pair(kA, &x), {kB, &w}, {kD, &y}})
    view.tensors[role] = {{buffer->address, buffer->dtype, true}, {}};
  const Convolution& conv =
      view.convolution = {static_cast<uint32_t>(images), window.contracts_last,
                          phased_axis(window, 0, x.shape[1], w.shape[0], y.shape[1]),
                          phased_axis(window, 1, x.shape[2], w.shape[1], y.shape[2])};

  view.m.size = images * conv.y.length.divisor() * conv.x.length.divisor();
  view.m.stride[kA] = view.k.size = channels;
  view.m.stride[kD] = view.n.size = outputs;
  view.k.stride[kA] = view.n.stride[kD] = 1;
  view.k.stride[kB] = window.contracts_last ? 1 : outputs;
  view.n.stride[kB] = window.contracts_last ? channels : 1;
  view.outer_k = {Axis{w.shape[0] * w.shape[1]}};
  view.outer_k.front().stride[kB] = channels * outputs;
  view.batch = {Axis{conv.phases()}};
  return view;
}

}  // namespace jaxgemm
