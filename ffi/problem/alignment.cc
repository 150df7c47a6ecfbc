#include "problem/alignment.h"

#include "core/text.h"

namespace jaxgemm {
namespace {

struct Offsets {
  uint64_t base, pitch, batch;  // in bits; `batch` is the least aligned of the outer strides
};

constexpr int kVectorBits = 8 * kVectorBytes;

uint64_t lowest_bit(uint64_t bits) {
  bits |= kVectorBits;
  return bits & -bits;
}

Offsets offsets_of(const MatrixView& view, Role role, const Axis& inner) {
  const int element = view.tensors[role].element_bits();
  Offsets offsets{view.tensors[role].address_bits() * 8, 0, 0};
  const auto keep_worst = [&](uint64_t& worst, int64_t elements) {
    if (lowest_bit(elements * element) < lowest_bit(worst)) worst = elements * element;
  };
  for (const Axis* axis : {&view.m, &view.n, &view.k}) {
    if (axis != &inner) keep_worst(offsets.pitch, axis->stride[role]);
  }
  if (role == kD) keep_worst(offsets.pitch, inner.size);
  for (const auto* group : {&view.batch, &view.outer_k}) {
    for (const Axis& axis : *group) keep_worst(offsets.batch, axis.stride[role]);
  }
  keep_worst(offsets.batch, view.stack.stride[role]);
  return offsets;
}

}  // namespace

int alignment_class(const MatrixView& view, Role role, const Axis& inner) {
  const auto [base, pitch, batch] = offsets_of(view, role, inner);
  return ceil_div<uint64_t>(lowest_bit(base | pitch | batch), 8);
}

std::string describe_misalignment(const MatrixView& view, Role role, const Axis& inner) {
  const auto [base, pitch, batch] = offsets_of(view, role, inner);
  const std::string_view name = view.name(role);
  if ((pitch | batch) % kVectorBits != 0) {
    const bool in_rows = pitch % kVectorBits != 0;
    const uint64_t bits = in_rows ? pitch : batch;
    const int64_t unit = kVectorBits / view.tensors[role].element_bits();
    std::string message =
        text("the ", in_rows ? "row pitch" : "batch stride", " of ", name, " is ", bits / 8,
             bits % 8 ? ".5" : "", " bytes, not a multiple of ", kVectorBytes);
    if (inner.size % unit != 0) {
      message +=
          text(" (", view.name(inner), " = ", round_up(inner.size, unit), " would avoid that)");
    }
    return message;
  }
  if (base % kVectorBits == 0) return "";
  return text("the base address of ", name, " is ", base % kVectorBits / 8,
              " bytes past a multiple of ", kVectorBytes);
}

}  // namespace jaxgemm
