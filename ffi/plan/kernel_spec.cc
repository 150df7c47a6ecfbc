#include "plan/kernel_spec.h"

#include "plan/alignment.h"
#include "plan/text.h"

namespace jaxgemm {
namespace {

constexpr int64_t kMaxTmaStrideBytes = (int64_t{1} << 40) - 1;

// Handlers want no reasons, so a message is built only on request.
struct Checks {
  const KernelSpec& kernel;
  const MatrixView& view;
  std::string* why_not;

  template <class... Parts>
  bool require(bool holds, const Parts&... otherwise) const {
    if (!holds && why_not) *why_not = text(otherwise...);
    return holds;
  }

  bool runs_on(const Device& device) const {
    return require(device.compute_capability >= kernel.min_compute_capability &&
                       device.compute_capability <= kernel.max_compute_capability,
                   "needs sm_", kernel.min_compute_capability, ", but the ", device.name, " is sm_",
                   device.compute_capability);
  }

  bool type(Role role) const {
    const DType given = view.tensors[role].dtype;
    return require(given == kernel.dtype, "needs ", short_name(kernel.dtype), ", but ",
                   view.name(role), " is ", short_name(given));
  }

  bool strides(Role role, const Axis& inner, const Axis& rows) const {
    int64_t longest = rows.stride[role];
    for (const Axis& axis : view.outer_axes()) longest = std::max(longest, axis.stride[role]);
    return require(inner.size == 1 || inner.stride[role] == 1, "needs unit stride along ",
                   view.name(inner), " in ", view.name(role), ", whose stride there is ",
                   inner.stride[role]) &&
           require(rows.size == 1 || rows.stride[role] != 0, view.name(role),
                   " is broadcast along K") &&
           require(longest <= kMaxTmaStrideBytes / bytes_of(view.tensors[role].dtype),
                   view.name(role), " has a stride past the limit of 2^40 bytes");
  }

  bool operand_strides(Role role) const {
    return strides(role, kernel.inner_axis(view, role), kernel.row_axis(view, role));
  }

  // It could read any strides, but a large operand without a unit one is better transposed first.
  bool direct_strides(Role role) const {
    const Axis& free = view.free_axis(role);
    const bool k_major = view.k.stride[role] == 1 || (view.k.size == 1 && free.stride[role] != 1);
    return (k_major ? strides(role, view.k, free) : strides(role, free, view.k)) &&
           require(view.k.stride[role] <= kMaxDimension, view.name(role),
                   " has a stride along K past 2^31");
  }

  bool alignment(Role role) const {
    const Axis& inner = kernel.inner_axis(view, role);
    if (alignment_class(view, role, inner) >= kernel.alignment_bytes) return true;
    return require(false, why_not ? describe_misalignment(view, role, inner) : "");
  }

  bool sizes() const {
    const size_t outer_axes = view.batch.size() + view.outer_k.size();
    // Halved to leave room for clusters that overhang and for the last wave's pieces.
    const int64_t most_tiles = kMaxDimension / 2 / kernel.cluster.size();
    const int64_t tiles = extent(view.batch) * ceil_div<int64_t>(view.m.size, kernel.tile.m) *
                          ceil_div<int64_t>(view.n.size, kernel.tile_n);
    return require(tiles > 0, "the result is empty") && require(view.steps() > 0, "K is 0") &&
           require(outer_axes <= kOuterAxes, "takes ", kOuterAxes,
                   " axes beside M, N and K, but there are ", outer_axes) &&
           require(view.outer_k.size() <= 1, "takes 2 contracted axes, but there are ",
                   view.outer_k.size() + 1) &&
           require(tiles <= most_tiles && view.steps() <= kMaxDimension, "too many tiles");
  }
};

}  // namespace

bool KernelSpec::finds_aligned(const MatrixView& view, Role role) const {
  return alignment_class(view, role, inner_axis(view, role)) == kVectorBytes;
}

std::string layout_name(Major a_major, Major b_major) {
  return {a_major == Major::kK ? 'k' : 'm', b_major == Major::kK ? 'k' : 'n'};
}

bool can_implement(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                   std::string* why_not) {
  const Checks check{kernel, view, why_not};
  if (!check.runs_on(device)) return false;
  if (kernel.family == Family::kReference) return true;
  if (!check.type(kA) || !check.type(kB) || !check.sizes()) return false;
  const bool operands_fit = kernel.family == Family::kDirect
                                ? check.direct_strides(kA) && check.direct_strides(kB)
                                : check.operand_strides(kA) && check.operand_strides(kB);
  return operands_fit && check.strides(kD, view.n, view.m) && check.alignment(kA) &&
         check.alignment(kB);
}

}  // namespace jaxgemm
