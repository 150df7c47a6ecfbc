// A Problem as a tiled kernel sees it: a batch of matrix products with one m, n and k axis.
#pragma once

#include "problem/convolution.h"
#include "problem/problem.h"

namespace jaxgemm {

using OuterAxes = std::array<Axis, kOuterAxes>;

// Of product. Each has its own FFI target and its own kernels.
enum class Kind { kPlain, kGrouped, kConvolution };

struct MatrixView : ProductTerms {
  Axis m, n, k;
  std::vector<Axis> batch;    // every other axis of the result
  std::vector<Axis> outer_k;  // every other contracted axis
  // Kernels store rows along n, so a result that runs along m is computed as (b^T a^T).
  bool swapped;
  bool gated;
  bool only_saves;  // d itself is not written, as a later kernel does that
  Convolution convolution;

  bool is_stacked() const { return stack.size > 1; }
  bool is_grouped() const { return grouping.ragged != Ragged::kNone; }
  bool convolves() const { return convolution.images > 0; }
  Kind kind() const {
    return convolves() ? Kind::kConvolution : is_grouped() ? Kind::kGrouped : Kind::kPlain;
  }
  // Groups of rows share one.
  int64_t result_matrices() const { return grouping.ragged == Ragged::kRows ? 1 : extent(batch); }
  // The sums behind each element of the result.
  int members() const { return 1 + gated; }

  // The caller's name for the tensor now in `role`.
  std::string_view name(Role role) const;
  // And for `m`, `n` or `k` itself.
  std::string_view name(const Axis& axis) const;
  // The axis of a or b that is not contracted.
  const Axis& free_axis(Role role) const { return role == kA ? m : n; }
  // Which of its two axes a or b runs along, if either has a unit stride.
  Major major(Role role) const;
  // Whether the narrow operand's scale is the same along every contracted axis.
  bool scales_the_sum() const;
  // Whether a_scale or b_scale varies along a contracted axis.
  bool has_block_scales() const;
  // Of K in a step, which is what a swizzled row of the wider operand holds.
  int step_k() const;
  int64_t inner_steps() const { return ceil_div<int64_t>(k.size, step_k()); }
  // Of a mainloop over all of K.
  int64_t steps() const { return extent(outer_k) * inner_steps(); }
  // Of the tensor's own elements and its twins', however often they are broadcast, in one layer.
  int64_t bytes(Role role) const;
  // From its first element to the end of its last, in all layers.
  int64_t span_bytes(Role role) const;
  // The batch axes first, and last a second contracted axis or the stack, as far as they fit.
  OuterAxes outer_axes() const;
};

// Picks as m, n and k the axes with unit stride where there are any, else the longest.
MatrixView view_as_matrices(Problem problem);

// The largest of 16, 8, 4, 2 and 1 bytes that divides the base address and every stride but the
// one along `inner`. The result's row length counts too, since its stores must not overhang.
int alignment_class(const MatrixView& view, Role role, const Axis& inner);

// What keeps the tensor from 16-byte alignment, and how to avoid it. Empty if nothing does.
std::string describe_misalignment(const MatrixView& view, Role role, const Axis& inner);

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
