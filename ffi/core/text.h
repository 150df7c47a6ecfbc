#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace jaxgemm {

// Joins its arguments into a message. Floats get one decimal.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out << std::fixed;
  out.precision(1);
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(text(parts...));
}

}  // namespace jaxgemm
