// An f32 operand that one call splits into terms (passes/split_f32.h), for many products to read.
#pragma once

#include "plan/family.h"

namespace jaxgemm {

// Those terms and their notes, as a PresplitLayout has them.
struct Presplit {
  Role role = kA;  // in the view
  uintptr_t address = 0;
  int64_t bytes = 0;  // 0 if there are none
};

// Of the operand that the caller names "a" or "b". Throws std::invalid_argument.
Role role_named(const MatrixView& view, std::string_view name);

// `view` with the terms in place of their operand, if there are any.
MatrixView with_terms(const MatrixView& view, const Presplit& presplit);

// Of the buffer for that operand.
int64_t presplit_bytes(const MatrixView& view, Role role);

// Throws std::invalid_argument unless its buffer has that size, and is aligned.
void check_presplit(const MatrixView& view, const Presplit& presplit);

// The same kernel and slices, so the same bits, with no workspace or pass for that operand. None if
// `plan` would not split it, or would put its lines in another order than memory has them.
std::optional<Plan> reading_presplit(Plan plan, const MatrixView& view, Role role);

}  // namespace jaxgemm
