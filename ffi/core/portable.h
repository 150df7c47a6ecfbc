// The helpers and standard headers that every file may need, in C++ that both compilers accept.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#ifdef __CUDACC__
#define JAXGEMM_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define JAXGEMM_HOST_DEVICE inline
#endif

// For a lambda around wgmma or accumulators, which must not cross a call.
#define JAXGEMM_INLINE __attribute__((always_inline))

// Before a loop that the device must not unroll.
#ifdef __CUDA_ARCH__
#define JAXGEMM_ROLLED _Pragma("unroll 1")
#else
#define JAXGEMM_ROLLED
#endif

namespace jaxgemm {

template <class T>
JAXGEMM_HOST_DEVICE constexpr T ceil_div(T x, T y) {
  return (x + y - 1) / y;
}

template <class T>
JAXGEMM_HOST_DEVICE constexpr T round_up(T x, T unit) {
  return ceil_div(x, unit) * unit;
}

template <class T>
JAXGEMM_HOST_DEVICE constexpr T min_of(T x, T y) {
  return x < y ? x : y;
}

// In a table that is in the order of `Enum`.
template <class Enum>
std::optional<Enum> find_enumerator(const auto& table, const auto& entry) {
  const auto* found = std::ranges::find(table, entry);
  return found == std::end(table) ? std::nullopt : std::optional(Enum(found - table));
}

// Joins its arguments into a message. Floats get one decimal.
std::string text(const auto&... parts) {
  std::ostringstream out;
  out << std::fixed;
  out.precision(1);
  (out << ... << parts);
  return out.str();
}

[[noreturn]] void refuse(const auto&... parts) { throw std::invalid_argument(text(parts...)); }

}  // namespace jaxgemm
