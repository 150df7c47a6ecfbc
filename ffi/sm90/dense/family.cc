// Dense and grouped products of 16-bit operands. WgmmaKernel describes them as it stands.
#include "sm90/family.h"

#include "core/entry_points.h"
#include "sm90/dense/instances.h"

namespace jaxgemm {
namespace {

bool offers(const Variant& variant, Remedy remedy) {
  if (kDenseInstances[variant.instance].loader == Loader::kRealigning)
    return remedy == Remedy::kRealigned;
  return remedy == Remedy::kNone || (remedy == Remedy::kPadded && variant.also_padded);
}

std::unique_ptr<Kernel> make_kernel(const Variant& variant, Remedy remedy, DType dtype,
                                    Major a_major, Major b_major, Ragged ragged) {
  TileConfig tile = kDenseInstances[variant.instance];
  tile.ragged = ragged;
  return std::make_unique<WgmmaKernel>(
      KernelSpec{.instance = variant.instance,
                 .entry = entry_point({"dense", variant.instance, dtype, a_major, b_major, ragged}),
                 .bare_entry = entry_point(
                     {"dense", variant.instance, dtype, a_major, b_major, ragged, true}),
                 .dtype = dtype,
                 .tile_n = variant.tile_n,
                 .depth = tile.depth(),
                 .cluster = variant.cluster,
                 .layout = {{a_major, b_major}},
                 .remedy = remedy},
      tile, short_name(dtype),
      schedule_tag(tile) + "_" + layout_name(a_major, b_major) + remedy_tag(remedy));
}

std::unique_ptr<Kernel> make_swapped(ClusterShape cluster, DType dtype, Major b_major) {
  return std::make_unique<WgmmaKernel>(
      KernelSpec{.instance = kSwapped,
                 .entry = entry_point({"dense", kSwapped, dtype}),
                 .dtype = dtype,
                 .tile_n = kSwappedDenseTile.widest,
                 .depth = kSwappedDenseTile.depth(),
                 .cluster = cluster,
                 .layout = {{Major::kK, b_major}},
                 .remedy = Remedy::kNone,
                 .generality = -1},
      kSwappedDenseTile, short_name(dtype),
      schedule_tag(kSwappedDenseTile) + "_" + layout_name(Major::kK, b_major));
}

}  // namespace

Kernels dense_family(Kind kind) {
  if (kind == Kind::kConvolution) return {};
  const bool grouped = kind == Kind::kGrouped;
  const auto variants = grouped ? std::span<const Variant>(kGroupedVariants) : kDenseVariants;
  Kernels kernels;
  for (Remedy remedy : kRemedies) {
    for (DType dtype : {DType::kBF16, DType::kF16}) {
      for (Major a_major : {Major::kK, Major::kMN}) {
        for (Major b_major : {Major::kMN, Major::kK}) {
          const Ragged ragged = grouped ? ragged_axis_of(a_major) : Ragged::kNone;
          for (const Variant& variant : variants) {
            if (offers(variant, remedy) && is_compiled(variant.instance, ragged, b_major))
              kernels.push_back(make_kernel(variant, remedy, dtype, a_major, b_major, ragged));
          }
          if (grouped || remedy != Remedy::kNone || a_major != Major::kK) continue;
          for (ClusterShape cluster : kSwappedClusters)
            kernels.push_back(make_swapped(cluster, dtype, b_major));
        }
      }
    }
  }
  return kernels;
}

}  // namespace jaxgemm
