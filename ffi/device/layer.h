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

}  // namespace jaxgemm
