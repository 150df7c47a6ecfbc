#pragma once

#include <cstdint>
#include <string_view>

#include "core/text.h"

namespace jaxgemm {

enum class Precision : uint8_t {
  kFull,
  kTf32,  // f32 operands may be rounded to tf32
  kF16,   // f16 operands are to be summed in f16
  kFast,  // sums of fp8 may stay in the tensor cores' short accumulator
};

inline constexpr std::string_view kPrecisionNames[] = {"full", "tf32", "f16", "fast"};

constexpr std::string_view name_of(Precision precision) {
  return kPrecisionNames[static_cast<int>(precision)];
}

inline Precision parse_precision(std::string_view name) {
  for (Precision precision :
       {Precision::kFull, Precision::kTf32, Precision::kF16, Precision::kFast}) {
    if (name_of(precision) == name) return precision;
  }
  refuse("the precision is '", name, "', but must be 'full', 'tf32', 'f16' or 'fast'");
}

}  // namespace jaxgemm
