#include "problem/matrix_view.h"

#include <tuple>
#include <utility>

namespace jaxgemm {
namespace {

void swap_operands(Problem& problem) {
  const auto swap_roles = [](auto& by_role) {
    std::swap(by_role[kA], by_role[kB]);
    std::swap(by_role[kAScale], by_role[kBScale]);
  };
  swap_roles(problem.tensors);
  std::swap(problem.m, problem.n);
  for (auto* group : {&problem.batch, &problem.m, &problem.n, &problem.k}) {
    for (Axis& axis : *group) swap_roles(axis.stride);
  }
  swap_roles(problem.stack.stride);
}

// Returns the group's main axis and appends the rest to `others`.
Axis take_main_axis(const std::vector<Axis>& group, Role first, Role second,
                    std::vector<Axis>& others) {
  const auto main = std::ranges::max_element(group, {}, [&](const Axis& axis) {
    return std::tuple(axis.packed, axis.block > 1, axis.stride[first] == 1,
                      axis.stride[second] == 1, axis.size);
  });
  if (main == group.end()) return {};
  others.insert(others.end(), group.begin(), main);
  others.insert(others.end(), main + 1, group.end());
  return *main;
}

void for_each_axis(const MatrixView& view, auto visit) {
  for (const Axis* axis : {&view.m, &view.n, &view.k}) visit(*axis);
  std::ranges::for_each(view.batch, visit);
  std::ranges::for_each(view.outer_k, visit);
}

int64_t bytes_for(int64_t elements, const Tensor& tensor) {
  const int bits = tensor.element_bits();
  return bits < 8 ? ceil_div<int64_t>(elements, 8 / bits) : elements * (bits / 8);
}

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

Major MatrixView::major(Role role) const {
  const Axis& free = free_axis(role);
  // A group may start anywhere, so the ragged axis is never the inner one.
  if (grouping.ragged == Ragged::kDepth) return Major::kMN;
  if (is_grouped() && role == kA) return Major::kK;
  // Rows are packed together, never the neighbours within one.
  if (tensors[role].packed)
    return k.packed || (k.size == 1 && !free.packed) ? Major::kMN : Major::kK;
  return k.stride[role] == 1 || (k.size == 1 && free.stride[role] != 1) ? Major::kK : Major::kMN;
}

bool MatrixView::scales_the_sum() const {
  const auto varies = [](const Axis& axis) { return axis.stride[kScale] != 0; };
  return tensors[kScale].present && !varies(k) && std::ranges::none_of(outer_k, varies);
}

bool MatrixView::has_block_scales() const {
  return has_operand_scales(tensors) &&
         (k.has_scales() || std::ranges::any_of(outer_k, &Axis::has_scales));
}

int MatrixView::step_k() const {
  return kSwizzleBytes / std::max(bytes_of(tensors[kA].dtype), bytes_of(tensors[kB].dtype));
}

std::string_view MatrixView::name(Role role) const {
  if (convolves() && role <= kB) return role == kA ? "x" : "w";
  if (swapped && role <= kB) return name_of(other_operand(role));
  if (swapped && role >= kAScale) return name_of(role == kAScale ? kBScale : kAScale);
  return name_of(role);
}

std::string_view MatrixView::name(const Axis& axis) const {
  if (convolves()) return &axis == &k ? "input channels" : "output channels";
  return &axis == &k ? "K" : (&axis == &m) != swapped ? "M" : "N";
}

int64_t MatrixView::bytes(Role role) const {
  int64_t elements = 1;
  for_each_axis(*this, [&](const Axis& axis) {
    elements *= axis.stride[role] ? axis.length(role, tensors[role]) : 1;
  });
  return bytes_for(elements, tensors[role]) * (1 + tensors[role].twins.count);
}

int64_t MatrixView::span_bytes(Role role) const {
  int64_t last = (stack.size - 1) * stack.stride[role];
  for_each_axis(*this, [&](const Axis& axis) {
    last += (axis.length(role, tensors[role]) - 1) * axis.stride[role];
  });
  return bytes_for(last + 1, tensors[role]);
}

OuterAxes MatrixView::outer_axes() const {
  OuterAxes outer;
  std::copy_n(batch.begin(), std::min(batch.size(), outer.size()), outer.begin());
  if (!outer_k.empty()) outer.back() = outer_k.front();
  if (is_stacked()) outer.back() = stack;
  return outer;
}

MatrixView view_as_matrices(Problem problem) {
  if (problem.stack.size > 1 && !problem.tensors[kIndex].present) refuse("a stack needs an index");
  MatrixView view{};
  view.gated = problem.tensors[kB].twins.count > 0;
  view.swapped = !view.gated && problem.grouping.ragged == Ragged::kNone && !problem.m.empty() &&
                 problem.m.front().stride[kD] == 1;
  if (view.swapped) swap_operands(problem);
  static_cast<ProductTerms&>(view) = problem;
  view.m = take_main_axis(problem.m, kA, kD, view.batch);
  view.n = take_main_axis(problem.n, kD, kB, view.batch);
  view.k = take_main_axis(problem.k, kA, kB, view.outer_k);
  view.batch.insert(view.batch.end(), problem.batch.begin(), problem.batch.end());
  return view;
}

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
