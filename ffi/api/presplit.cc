#include "api/presplit.h"

#include "passes/passes.h"

namespace jaxgemm {
namespace {

// Whatever the rest of the product is, its terms then lie alike.
bool has_lines_in_order(const MatrixView& view, Role role) {
  int64_t last = view.free_axis(role).stride[role];
  for (const Axis& axis : view.batch) {
    if (axis.stride[role] == 0) continue;
    if (axis.stride[role] < last) return false;
    last = axis.stride[role];
  }
  return view.outer_k.empty() && !view.is_stacked();
}

MatrixView terms_at(const MatrixView& view, Role role, uintptr_t address) {
  return with_padded_operand(view, {.copier = PassKind::kSplitting}, role, address);
}

}  // namespace

Role role_named(const MatrixView& view, std::string_view name) {
  for (Role role : {kA, kB}) {
    if (view.name(role) == name) return role;
  }
  refuse("presplit is '", name, "', but must be 'a' or 'b'");
}

MatrixView with_terms(const MatrixView& view, const Presplit& presplit) {
  return presplit.bytes > 0 ? terms_at(view, presplit.role, presplit.address) : view;
}

int64_t presplit_bytes(const MatrixView& view, Role role) {
  return PresplitLayout(terms_at(view, role, 0), role).bytes;
}

void check_presplit(const MatrixView& view, const Presplit& presplit) {
  if (const int64_t needed = presplit_bytes(view, presplit.role); presplit.bytes != needed)
    refuse("the presplit operand has ", presplit.bytes, " bytes, but needs ", needed);
  if (presplit.address % kVectorBytes != 0)
    refuse("the presplit operand is not aligned to ", kVectorBytes, " bytes");
}

std::optional<Plan> reading_presplit(Plan plan, const MatrixView& view, Role role) {
  const bool splits = plan.kernel && plan.kernel->copier == PassKind::kSplitting;
  if (!splits || !has_lines_in_order(view, role)) return std::nullopt;
  WorkspaceLayout& layout = plan.workspace;
  layout.sizes[layout.copy_of(role)] = layout.sizes[layout.notes_of(role)] = 0;
  return plan;
}

}  // namespace jaxgemm
