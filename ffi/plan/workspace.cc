#include "plan/workspace.h"

#include <algorithm>

namespace jaxgemm {
namespace {

constexpr int64_t kSectionAlignment = 256;
constexpr int64_t kSmallBudget = int64_t{64} << 20;
// The kernels that pad and that add slices number its 16-byte pieces in 31 bits.
constexpr int64_t kLargestBudget = kMaxDimension / 2 * kVectorBytes;

// Stands for sizes whose sum might not fit 64 bits.
constexpr int64_t kFarPastAnyBudget = int64_t{1} << 56;

}  // namespace

int64_t padded_pitch(int64_t row_length) {
  // Whole cache lines where that costs little, since a box's row then lies in one line.
  return round_up<int64_t>(row_length, row_length >= 8 * kPanel ? kPanel : kVectorBytes / 2);
}

MatrixView partial_sums(const MatrixView& view, const KSplit& split, uintptr_t address) {
  MatrixView partials{};
  partials.alpha = 1;
  partials.tensors[kD] = {
      {address, multiplies_integers(view.tensors) ? DType::kI32 : DType::kF32, true}, {}};
  Axis matrices{split.slices() * extent(view.batch)};
  partials.m.size = view.m.size;
  partials.n.size = round_up<int64_t>(view.n.size, kVectorBytes / sizeof(float));
  partials.n.stride[kD] = 1;
  partials.m.stride[kD] = partials.n.size;
  matrices.stride[kD] = partials.m.size * partials.n.size;
  partials.batch = {matrices};
  if (view.gated) {
    partials.gated = partials.only_saves = true;
    partials.tensors[kD].twins = {2, {address, address + partials.bytes(kD)}};
  }
  return partials;
}

WorkspaceLayout make_workspace_layout(const KernelSpec& kernel, const MatrixView& view,
                                      const KSplit& split) {
  WorkspaceLayout layout;
  for (Role role : {kA, kB}) {
    if (kernel.remedy != Remedy::kPadded || kernel.finds_aligned(view, role)) continue;
    if (role == narrow_role(view.tensors)) continue;  // codes are read where they lie
    const int64_t length = kernel.inner_axis(view, role).size;
    const bool fits = 1.0 * view.bytes(role) / length * padded_pitch(length) < kFarPastAnyBudget;
    layout.padded_bytes[role] =
        fits ? round_up(view.bytes(role) / length * padded_pitch(length), kSectionAlignment)
             : kFarPastAnyBudget;
  }
  if (split.uses_workspace()) {
    const bool fits = 1.0 * split.slices() * view.bytes(kD) < kFarPastAnyBudget;
    layout.partial_bytes =
        fits ? partial_sums(view, split, 0).span_bytes(kD) * view.members() : kFarPastAnyBudget;
  }
  return layout;
}

int64_t workspace_budget(const KernelSpec& kernel, const MatrixView& view, const Device& device) {
  const int64_t tiles = extent(view.batch) * ceil_div<int64_t>(view.m.size, 2 * kPanel) *
                        ceil_div<int64_t>(view.n.size, 2 * kPanel / kernel.sums_side_by_side(view));
  const bool aligned = kernel.finds_aligned(view, kA) && kernel.finds_aligned(view, kB);
  // An SM widens no faster than its share of memory delivers, so a second wave must be well filled.
  const bool is_skinny = kernel.family == Family::kMixed && kernel.mixed.is_skinny();
  if (aligned && tiles >= device.sm_count * (is_skinny ? 1.5 : 1)) return 0;
  return std::clamp(view.bytes(kA) + view.bytes(kB) + view.bytes(kD), kSmallBudget, kLargestBudget);
}

MatrixView with_padded_operand(MatrixView view, const KernelSpec& kernel, Role role,
                               uintptr_t address) {
  const Tensor& tensor = view.tensors[role];
  int64_t stride = round_up<int64_t>(padded_pitch(kernel.inner_axis(view, role).size),
                                     8 * kVectorBytes / tensor.element_bits());
  const auto pack = [&](Axis& axis) {
    if (axis.stride[role] == 0) return;
    axis.stride[role] = stride;
    stride *= axis.length(role, tensor);
  };
  pack(kernel.major(view, role) == Major::kMN ? view.k : role == kA ? view.m : view.n);
  std::ranges::for_each(view.batch, pack);
  std::ranges::for_each(view.outer_k, pack);
  view.stack.stride[role] = 0;
  view.tensors[role].move_to(address, stride * tensor.element_bits() / 8);
  return view;
}

}  // namespace jaxgemm
