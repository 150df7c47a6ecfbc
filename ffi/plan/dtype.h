#pragma once

#include <cstdint>
#include <string_view>

#include "plan/portable.h"

namespace jaxgemm {

enum class DType : uint8_t { kF16, kBF16, kF32 };

inline constexpr DType kDTypes[] = {DType::kF16, DType::kBF16, DType::kF32};

JAXGEMM_HOST_DEVICE constexpr int bytes_of(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

// As in kernel names.
constexpr std::string_view short_name(DType dtype) {
  constexpr std::string_view kNames[] = {"f16", "bf16", "f32"};
  return kNames[static_cast<int>(dtype)];
}

constexpr std::string_view jax_name(DType dtype) {
  constexpr std::string_view kNames[] = {"float16", "bfloat16", "float32"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace jaxgemm
