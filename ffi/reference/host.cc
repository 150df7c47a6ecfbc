#include "reference/family.h"
#include "reference/reference.h"

namespace jaxgemm {
namespace {

void compute_elements(const MatrixView& view, int64_t first, int64_t count) {
  const ReferenceProduct product(view);
  for (int64_t i = 0; i < count; ++i) product.compute(first + i);
}

void compute_group(MatrixView view, const Group& group) {
  Span rows = group.rows;
  if (view.grouping.ragged == Ragged::kDepth) {
    for (Role role : {kA, kB}) {
      Tensor& operand = view.tensors[role];
      operand.address += rows.begin * view.k.stride[role] * bytes_of(operand.dtype);
    }
    view.k.size = rows.length();
    rows = {0, static_cast<uint32_t>(view.m.size)};
  }
  const int64_t first_row = group.matrix * view.m.size + rows.begin;
  compute_elements(view, first_row * view.n.size, rows.length() * view.n.size);
}

float sum_taps(const MatrixView& view, const Convolution::Phase& phase,
               const Convolution::Pixel& at, int64_t output) {
  const Convolution& conv = view.convolution;
  const Tensor &x = view.tensors[kA], &w = view.tensors[kB];
  float sum = 0;
  for (uint32_t tap = 0; tap < phase.taps(); ++tap) {
    const uint32_t down = tap / phase.x.taps, across = tap % phase.x.taps;
    const int64_t pixel = conv.input_pixel(phase, at, down, across);
    const int64_t first = conv.tap(phase, down, across) * view.outer_k.front().stride[kB] +
                          output * view.n.stride[kB];
    for (int64_t k = 0; k < view.k.size; ++k) {
      sum += (pixel < 0 ? 0 : load_element(x.address, x.dtype, pixel * view.k.size + k)) *
             load_element(w.address, w.dtype, first + k * view.k.stride[kB]);
    }
  }
  return sum;
}

// Phase by phase, with the kernels' index arithmetic.
void convolve(const MatrixView& view) {
  const Convolution& conv = view.convolution;
  const Tensor& y = view.tensors[kD];
  for (uint32_t phase = 0; phase < conv.phases(); ++phase) {
    for (uint32_t row = 0; row < view.m.size; ++row) {
      const uint32_t pixel = conv.output_pixel(phase, conv.pixel(row));
      for (int64_t output = 0; pixel != Convolution::kNoPixel && output < view.n.size; ++output) {
        store_element(y.address, y.dtype, pixel * view.n.size + output,
                      sum_taps(view, conv.phase(phase), conv.pixel(row), output));
      }
    }
  }
}

}  // namespace

void compute_on_host(const MatrixView& view) {
  if (view.convolves()) return convolve(view);
  const int64_t elements = view.result_matrices() * view.m.size * view.n.size;
  if (!view.is_grouped()) return compute_elements(view, 0, elements);
  // What lies in no group is the epilogue of an empty sum.
  MatrixView empty = view;
  empty.k.size = 0;
  empty.tensors[kScale] = empty.tensors[kAScale] = empty.tensors[kBScale] = {};
  compute_elements(empty, 0, elements);
  view.grouping.for_each_group([&](const Group& group) {
    if (group.is_computed) compute_group(view, group);
  });
}

}  // namespace jaxgemm
