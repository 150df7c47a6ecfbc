// One or two contracted axes as a threadblock kernel counts them: the runs of the inner axis, end
// to end, each padded with zeros. So a stage can hold several short runs, as of interleaved int8.
#pragma once

#include "problem/matrix_view.h"

namespace jaxgemm {

class FlatK {
 public:
  struct Position {
    uint32_t outer, inner;
    int left;  // elements from here to the end of the run or the range; none if not positive
  };

  // Of its length. Loaders run some stages past the end, and count in 31 bits.
  static constexpr int64_t kLongest = kMaxDimension - 4095;

  FlatK() = default;
  // For stages of `depth` elements.
  FlatK(const MatrixView& view, int depth)
      : run_(view.outer_k.empty() ? kMaxDimension : padded_run(view, depth)),
        inner_steps_(view.inner_steps()),
        inner_size_(view.k.size),
        length_(length(view, depth)),
        step_k_(view.step_k()) {}

  static int64_t length(const MatrixView& view, int depth) {
    return (extent(view.outer_k) - 1) * padded_run(view, depth) + view.k.size;
  }

  // From the planner's steps.
  JAXGEMM_HOST_DEVICE Span range(uint32_t first_step, uint32_t steps) const {
    return {start_of(first_step), start_of(first_step + steps)};
  }

  JAXGEMM_HOST_DEVICE Position position(uint32_t k, const Span& range) const {
    const auto [outer, inner] = run_(k);
    return {outer, inner, min_of<int>(inner_size_ - inner, range.end - k)};
  }

 private:
  // Lines across K are evenly spaced only within a run, so such a stage must not leave its run.
  static int64_t padded_run(const MatrixView& view, int depth) {
    const bool along_k = view.major(kA) == Major::kK && view.major(kB) == Major::kK;
    return round_up<int64_t>(view.k.size, along_k || depth < kInstructionK ? kInstructionK : depth);
  }

  JAXGEMM_HOST_DEVICE uint32_t start_of(uint32_t step) const {
    const auto [outer, inner] = inner_steps_(step);
    return min_of(outer * run_.divisor() + inner * step_k_, length_);
  }

  FastDivmod run_, inner_steps_;
  uint32_t inner_size_, length_, step_k_;
};

}  // namespace jaxgemm
