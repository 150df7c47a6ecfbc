// Where the compiled kernels are. The build divides a family's kernels among units that compile
// side by side, and each unit enters its own here as the library loads.
#pragma once

#include <compare>
#include <map>
#include <utility>

#include "core/dtype.h"
#include "core/tile_config.h"

namespace jaxgemm {

// What is compiled into a kernel. What its family sets at launch is left out.
struct Code {
  std::string_view family;
  int instance;  // in the family's table
  DType dtype{};
  Major a_major{}, b_major{};
  Ragged ragged{};
  bool is_bare = false;

  auto operator<=>(const Code&) const = default;
};

inline std::map<Code, const void*>& entry_points() {
  static std::map<Code, const void*> points;
  return points;
}

// Null if no unit has it.
inline const void* entry_point(const Code& code) {
  const auto found = entry_points().find(code);
  return found == entry_points().end() ? nullptr : found->second;
}

template <class Params>
void enter_kernel(const Code& code, void (*kernel)(Params)) {
  entry_points()[code] = reinterpret_cast<const void*>(kernel);
}

// `Kernels` has a `kCount`, and an `enter<i>()` for each number below it. A unit takes neighbours,
// since a driver that must compile PTX does so a unit at a time.
template <class Kernels, int kUnit, int kUnits>
bool enter_unit() {
  constexpr int kFirst = Kernels::kCount * (kUnit - 1) / kUnits;
  constexpr int kEnd = Kernels::kCount * kUnit / kUnits;
  []<int... kOffsets>(std::integer_sequence<int, kOffsets...>) {
    (Kernels::template enter<kFirst + kOffsets>(), ...);
  }(std::make_integer_sequence<int, kEnd - kFirst>{});
  return true;
}

}  // namespace jaxgemm
