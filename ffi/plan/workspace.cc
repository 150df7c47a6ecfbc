#include "plan/workspace.h"

namespace jaxgemm {
namespace {

constexpr int64_t kSmallBudget = int64_t{64} << 20;
// The kernels that pad and that add slices number its 16-byte pieces in 31 bits.
constexpr int64_t kLargestBudget = kMaxDimension / 2 * kVectorBytes;

bool is_copied_along_k(const KernelSpec& kernel, const MatrixView& view, Role role) {
  return kernel.copier != PassKind::kPadding || kernel.major(view, role) == Major::kK;
}

int64_t copied_length(const KernelSpec& kernel, const MatrixView& view, Role role) {
  return is_copied_along_k(kernel, view, role) ? view.k.size : view.free_axis(role).size;
}

// Enough for every kernel, since the handler may choose another than lowering did.
int64_t table_entries(const Grouping& grouping) {
  constexpr int kShortestStrip = 8;
  if (grouping.ragged == Ragged::kRows) return grouping.most_strips(kShortestStrip);
  return 2 * int64_t{grouping.batch} * grouping.groups;  // sorted, and as they come
}

int64_t partial_bytes(const MatrixView& view, const KSplit& split) {
  const bool fits = 1.0 * split.slices() * view.bytes(kD) < kFarPastAnyBudget;
  return fits ? partial_sums(view, split, 0).span_bytes(kD) * view.members() : kFarPastAnyBudget;
}

}  // namespace

int64_t padded_pitch(const KernelSpec& kernel, const MatrixView& view, Role role) {
  const int64_t length = copied_length(kernel, view, role);
  const int line = 8 * kSwizzleBytes / view.tensors[role].element_bits();
  // Whole cache lines where that costs little, since a box's row then lies in one line.
  return round_up<int64_t>(length, length >= 8 * line || kernel.copier == PassKind::kSplitting
                                       ? line
                                       : line / kRowPieces);
}

MatrixView partial_sums(const MatrixView& view, const KSplit& split, uintptr_t address) {
  MatrixView partials{};
  partials.tensors[kD] = {
      {address, multiplies_integers(view.tensors) ? DType::kI32 : DType::kF32, true}, {}};
  Axis matrices{split.slices() * view.result_matrices()};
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
    if (!kernel.pads(view, role)) continue;
    if (role == narrow_role(view.tensors)) continue;  // codes are read where they lie
    const int64_t column_bytes = view.bytes(role) / copied_length(kernel, view, role),
                  pitch = padded_pitch(kernel, view, role);
    const bool fits = 1.0 * column_bytes * pitch < kFarPastAnyBudget;
    layout.sizes[layout.copy_of(role)] =
        fits ? round_up(column_bytes * pitch, layout.kAlignment) : kFarPastAnyBudget;
  }
  if (view.is_grouped())
    layout.sizes[layout.kGroups] =
        sizeof(GroupTable) + table_entries(view.grouping) * sizeof(GroupEntry);
  if (split.uses_workspace()) layout.sizes[layout.kPartials] = partial_bytes(view, split);
  return layout;
}

int64_t workspace_budget(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                         double waves) {
  const int64_t tiles = extent(view.batch) * ceil_div<int64_t>(view.m.size, 2 * kPanel) *
                        ceil_div<int64_t>(view.n.size, 2 * kPanel / kernel.sums_side_by_side(view));
  const bool aligned = !kernel.needs_remedy(view, kA) && !kernel.needs_remedy(view, kB);
  const int64_t spare =
      aligned && tiles >= device.sm_count * waves
          ? 0
          : std::max(view.bytes(kA) + view.bytes(kB) + view.bytes(kD), kSmallBudget);
  const int64_t sums =
      needs_finish(view) ? partial_bytes(view, {.reduction = Reduction::kWorkspace}) : 0;
  return std::min(spare + sums, kLargestBudget);
}

MatrixView with_padded_operand(MatrixView view, const KernelSpec& kernel, Role role,
                               uintptr_t address) {
  const Tensor& tensor = view.tensors[role];
  const bool along_k = is_copied_along_k(kernel, view, role);
  int64_t stride = padded_pitch(kernel, view, role);
  const auto pack = [&](Axis& axis) {
    if (axis.stride[role] == 0) return;
    axis.stride[role] = stride;
    stride *= axis.length(role, tensor);
  };
  pack(!along_k ? view.k : role == kA ? view.m : view.n);
  if (kernel.copier != PassKind::kPadding) view.k.stride[role] = 1;
  std::ranges::for_each(view.batch, pack);
  std::ranges::for_each(view.outer_k, pack);
  view.stack.stride[role] = 0;
  view.tensors[role].move_to(address, stride * tensor.element_bits() / 8);
  return view;
}

}  // namespace jaxgemm
