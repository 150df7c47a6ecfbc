#include "plan/kernel_spec.h"

#include "plan/text.h"

namespace jaxgemm {
namespace {

constexpr int64_t kMaxTmaStrideBytes = (int64_t{1} << 40) - 1;

// Handlers plan on every call and want no reasons, so a message is built only on request.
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

  bool aligned(Role role, const char* what, int64_t elements) const {
    const int64_t bytes = elements * bytes_of(view.tensors[role].dtype);
    return require(bytes % kernel.alignment_bytes == 0, "the ", what, " of ", view.name(role),
                   " is ", bytes, " bytes, not a multiple of ", kernel.alignment_bytes) &&
           require(bytes <= kMaxTmaStrideBytes, "the ", what, " of ", view.name(role), " is ",
                   bytes, " bytes, past the limit of 2^40");
  }

  bool unit_stride(Role role, const Axis& inner) const {
    const char* axis = &inner == &view.k ? "K" : (&inner == &view.m) != view.swapped ? "M" : "N";
    return require(inner.size == 1 || inner.stride[role] == 1, "needs unit stride along ", axis,
                   " in ", view.name(role), ", whose stride there is ", inner.stride[role]);
  }

  bool alignment(Role role, const Axis& rows) const {
    const uintptr_t excess = view.tensors[role].address % kernel.alignment_bytes;
    if (!require(excess == 0, "the base address of ", view.name(role), " is ", excess,
                 " bytes past a multiple of ", kernel.alignment_bytes) ||
        !require(rows.size == 1 || rows.stride[role] != 0, view.name(role),
                 " is broadcast along K") ||
        !aligned(role, "row pitch", rows.stride[role])) {
      return false;
    }
    for (const auto* group : {&view.batch, &view.outer_k}) {
      for (const Axis& axis : *group) {
        if (!aligned(role, "batch stride", axis.stride[role])) return false;
      }
    }
    return true;
  }

  const Axis& inner_axis(Role role) const {
    return kernel.major(role) == Major::kK ? view.k : view.free_axis(role);
  }
  const Axis& row_axis(Role role) const {
    return kernel.major(role) == Major::kK ? view.free_axis(role) : view.k;
  }

  bool sizes() const {
    const size_t outer_axes = view.batch.size() + view.outer_k.size();
    // Counted in panels, the smallest piece that a tile is ever cut into.
    const int64_t pieces = extent(view.batch) * ceil_div<int64_t>(view.m.size, kPanel) *
                           ceil_div<int64_t>(view.n.size, kTileNLimit) * (kTileNLimit / kPanel);
    const int64_t k_tiles = extent(view.outer_k) * ceil_div<int64_t>(view.k.size, kTileK);
    return require(pieces > 0, "the result is empty") && require(k_tiles > 0, "K is 0") &&
           require(outer_axes <= kOuterAxes, "takes ", kOuterAxes,
                   " axes beside M, N and K, but there are ", outer_axes) &&
           require(view.outer_k.size() <= 1, "takes 2 contracted axes, but there are ",
                   view.outer_k.size() + 1) &&
           require(pieces <= kMaxDimension / 2 && k_tiles <= kMaxDimension, "too many tiles");
  }
};

}  // namespace

std::string layout_name(Major a_major, Major b_major) {
  return {a_major == Major::kK ? 'k' : 'm', b_major == Major::kK ? 'k' : 'n'};
}

bool can_implement(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                   std::string* why_not) {
  const Checks check{kernel, view, why_not};
  if (!check.runs_on(device)) return false;
  if (kernel.family == Family::kReference) return true;
  return check.type(kA) && check.type(kB) && check.sizes() &&
         check.unit_stride(kA, check.inner_axis(kA)) &&
         check.unit_stride(kB, check.inner_axis(kB)) && check.unit_stride(kD, view.n) &&
         check.alignment(kA, check.row_axis(kA)) && check.alignment(kB, check.row_axis(kB)) &&
         check.alignment(kD, view.m) && check.aligned(kD, "row length", view.n.size);
}

}  // namespace jaxgemm
