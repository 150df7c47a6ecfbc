// How a kernel finds one matrix of a batch, and its rows. Free of CUDA.
#pragma once

#include "problem/matrix_view.h"

namespace jaxgemm {

// Which layer of stacked inputs a product reads. An index out of range is clamped, as XLA's are.
struct Layer {
  const int32_t* index;  // null without a stack
  int32_t last;

  static Layer of(const MatrixView& view) {
    if (!view.is_stacked()) return {};
    return {reinterpret_cast<const int32_t*>(view.tensors[kIndex].address),
            static_cast<int32_t>(view.stack.size - 1)};
  }

  JAXGEMM_HOST_DEVICE uint32_t operator()() const {
    if (!index) return 0;
    const int32_t given = *index;
    return given < 0 ? 0 : min_of(given, last);
  }
};

struct OuterIndex {
  uint32_t at[kOuterAxes];
};

// Turns a batch number into coordinates on the outer axes. A stack or a second contracted axis is
// the last of them. The coordinate along that contracted axis comes out as 0.
struct OuterIndexer {
  FastDivmod first, second;
  Layer layer;

  JAXGEMM_HOST_DEVICE OuterIndex operator()(uint32_t batch) const {
    return in_layer(in_result(batch));
  }
  // The same, for the start of a kernel, where every instruction counts.
  JAXGEMM_HOST_DEVICE OuterIndex likely_first(uint32_t batch) const {
    return in_layer(batch > 0 ? in_result(batch) : OuterIndex{});
  }
  JAXGEMM_HOST_DEVICE OuterIndex in_result(uint32_t batch) const {
    const auto [rest, x] = first(batch);
    const auto [z, y] = second(rest);
    return {{x, y, z}};
  }

 private:
  JAXGEMM_HOST_DEVICE OuterIndex in_layer(OuterIndex index) const {
    index.at[kOuterAxes - 1] += layer();
    return index;
  }
};

struct OuterStrides {
  int64_t stride[kOuterAxes];

  JAXGEMM_HOST_DEVICE int64_t offset(const OuterIndex& index) const {
    return index.at[0] * stride[0] + index.at[1] * stride[1] + index.at[2] * stride[2];
  }
};

// A batch of matrices whose rows are contiguous, at any alignment. Strides are in bytes.
struct Rows {
  uintptr_t address;
  int64_t pitch;
  OuterStrides outer;
  uint32_t count, length;  // `length` is in elements

  JAXGEMM_HOST_DEVICE uintptr_t row(const OuterIndex& index, uint32_t row) const {
    return address + outer.offset(index) + row * pitch;
  }
};

inline OuterIndexer make_indexer(const MatrixView& view) {
  const OuterAxes outer = view.outer_axes();
  return {FastDivmod(outer[0].size), FastDivmod(outer[1].size), Layer::of(view)};
}

inline OuterStrides outer_strides(const MatrixView& view, Role role, int unit = 1) {
  const OuterAxes outer = view.outer_axes();
  return {
      {outer[0].stride[role] * unit, outer[1].stride[role] * unit, outer[2].stride[role] * unit}};
}

// The tensor in `role`, with `inner` along its rows and `rows` across them.
inline Rows make_rows(const MatrixView& view, Role role, const Axis& inner, const Axis& rows) {
  const int element = bytes_of(view.tensors[role].dtype);
  return {view.tensors[role].address, rows.stride[role] * element,
          outer_strides(view, role, element), static_cast<uint32_t>(rows.size),
          static_cast<uint32_t>(inner.size)};
}

}  // namespace jaxgemm
