#include "plan/alignment.h"

#include "plan/text.h"

namespace jaxgemm {
namespace {

struct Offsets {
  uint64_t base, pitch, batch;  // in bytes; `batch` is the least aligned of the outer strides
};

uint64_t lowest_bit(uint64_t bytes) {
  bytes |= kVectorBytes;
  return bytes & -bytes;
}

Offsets offsets_of(const MatrixView& view, Role role, const Axis& inner) {
  const int element = bytes_of(view.tensors[role].dtype);
  Offsets offsets{view.tensors[role].address, 0, 0};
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
  return offsets;
}

}  // namespace

int alignment_class(const MatrixView& view, Role role, const Axis& inner) {
  const auto [base, pitch, batch] = offsets_of(view, role, inner);
  return lowest_bit(base | pitch | batch);
}

std::string describe_misalignment(const MatrixView& view, Role role, const Axis& inner) {
  const auto [base, pitch, batch] = offsets_of(view, role, inner);
  const std::string_view name = view.name(role);
  if ((pitch | batch) % kVectorBytes != 0) {
    const bool in_rows = pitch % kVectorBytes != 0;
    const int64_t unit = kVectorBytes / bytes_of(view.tensors[role].dtype);
    std::string message = text("the ", in_rows ? "row pitch" : "batch stride", " of ", name, " is ",
                               in_rows ? pitch : batch, " bytes, not a multiple of ", kVectorBytes);
    if (inner.size % unit != 0) {
      message +=
          text(" (", view.name(inner), " = ", round_up(inner.size, unit), " would avoid that)");
    }
    return message;
  }
  if (base % kVectorBytes == 0) return "";
  return text("the base address of ", name, " is ", base % kVectorBytes,
              " bytes past a multiple of ", kVectorBytes);
}

}  // namespace jaxgemm
