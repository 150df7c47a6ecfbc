#include "kernels/instances.h"

#include <limits>
#include <vector>

#include "plan/text.h"

namespace jaxgemm {
namespace {

KernelSpec dense_kernel(DType dtype, Major a_major, Major b_major, int tile_index,
                        ClusterShape cluster) {
  const TileConfig& tile = kDenseTiles[tile_index];
  return {
      .name = text("sm90_wgmma_", short_name(dtype), "_", tile.m, "x", tile.n, "x", kTileK, "_",
                   cluster.m, "x", cluster.n, "_",
                   tile.schedule == Schedule::kCooperative ? "cooperative" : "pingpong", "_",
                   layout_name(a_major, b_major), "_align", kTmaAlignmentBytes / bytes_of(dtype)),
      .family = Family::kWgmma,
      .min_compute_capability = kHopper,
      .max_compute_capability = kHopper,
      .alignment_bytes = kTmaAlignmentBytes,
      .dtype = dtype,
      .a_major = a_major,
      .b_major = b_major,
      .tile = tile,
      .cluster = cluster,
      .tile_index = tile_index,
  };
}

std::vector<KernelSpec> list_kernels() {
  std::vector<KernelSpec> kernels;
  for (DType dtype : {DType::kBF16, DType::kF16}) {
    for (Major a_major : {Major::kK, Major::kMN}) {
      for (Major b_major : {Major::kMN, Major::kK}) {
        for (int tile = 0; tile < std::ssize(kDenseTiles); ++tile) {
          for (ClusterShape cluster : kDenseClusters) {
            kernels.push_back(dense_kernel(dtype, a_major, b_major, tile, cluster));
          }
        }
      }
    }
  }
  kernels.push_back({
      .name = kReferenceKernel,
      .family = Family::kReference,
      .min_compute_capability = 75,
      .max_compute_capability = std::numeric_limits<int>::max(),
      .alignment_bytes = 1,
  });
  return kernels;
}

}  // namespace

std::span<const KernelSpec> all_kernels() {
  static const std::vector<KernelSpec> kernels = list_kernels();
  return kernels;
}

}  // namespace jaxgemm
