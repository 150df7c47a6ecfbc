// A product d = alpha * a . b + beta * c, as strided axes over real addresses.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "plan/dtype.h"

namespace jaxgemm {

enum Role { kA, kB, kC, kD, kAlpha, kBeta, kRoleCount };

inline constexpr std::string_view kRoleNames[] = {"a", "b", "c", "the result", "alpha", "beta"};

// Tile coordinates are 32-bit.
inline constexpr int64_t kMaxDimension = (int64_t{1} << 31) - 1;
// For the result's axes, and again for the contracted ones, once neighbours are merged.
inline constexpr int kMaxAxes = 32;

struct Axis {
  int64_t size = 1;
  int64_t stride[kRoleCount] = {};  // in elements; 0 where a tensor is broadcast or absent
};

struct Tensor {
  uintptr_t address = 0;
  DType dtype = DType::kF32;
  bool present = false;
};

struct Problem {
  std::array<Tensor, kRoleCount> tensors;
  float alpha = 1, beta = 0;  // stand in for absent tensors
  // No axis has size 1. Only a varies along m, only b along n; alpha and beta along neither.
  std::vector<Axis> batch, m, n, k;
};

int64_t extent(std::span<const Axis> axes);
int64_t result_elements(const Problem& problem);

// A dense row-major buffer with a label on each dimension. A label below the result's rank names
// that axis of the result, and a larger one a contracted axis.
struct LabelledBuffer {
  DType dtype;
  uintptr_t address;
  std::span<const int64_t> shape, labels;
};

using LabelledBuffers = std::array<std::optional<LabelledBuffer>, kRoleCount>;

// Merges axes that are contiguous in every tensor, which folds a mapped axis into m or n.
// The result's own labels are not read. Throws std::invalid_argument if the buffers do not fit.
Problem make_problem(const LabelledBuffers& buffers, float alpha, float beta);

}  // namespace jaxgemm
