#pragma once

#include "core/portable.h"

namespace jaxgemm {

enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluExact, kSilu, kTanh, kSigmoid };

// Throws std::invalid_argument.
inline Activation parse_activation(std::string_view name) {
  constexpr std::string_view kNames[] = {"",     "relu", "gelu",   "gelu_exact",
                                         "silu", "tanh", "sigmoid"};
  if (const auto found = find_enumerator<Activation>(kNames, name)) return *found;
  refuse("the activation is '", name,
         "', but must be relu, gelu, gelu_exact, silu, tanh, sigmoid or empty");
}

}  // namespace jaxgemm
