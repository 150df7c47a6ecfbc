// What a kernel instance needs, as data.
#pragma once

#include <optional>
#include <string>

#include "plan/device.h"
#include "plan/matrix_view.h"
#include "plan/tile_config.h"

namespace jaxgemm {

enum class Family { kReference, kWgmma };

struct KernelSpec {
  std::string name;
  Family family;
  int min_compute_capability, max_compute_capability;
  int alignment_bytes;  // of each base address, row pitch and batch stride of a, b and the result
  // The rest describes tiled kernels.
  DType dtype{};
  Major a_major{}, b_major{};
  TileConfig tile{};
  ClusterShape cluster{};
  int tile_index = 0;  // in the table of instances

  Major major(Role role) const { return role == kA ? a_major : b_major; }
};

// "kn" for a K-major a and an N-major b.
std::string layout_name(Major a_major, Major b_major);

// Says whether the kernel can run the problem and, if `why_not` is given, what stands in the way.
bool can_implement(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                   std::string* why_not = nullptr);

}  // namespace jaxgemm
