#include "sm90/family.h"

#include "core/entry_points.h"
#include "sm90/registers/instances.h"

namespace jaxgemm {
namespace {

class RegisterKernel : public WgmmaKernel {
 public:
  using WgmmaKernel::WgmmaKernel;

 private:
  // Other kernels serve an operand that must be copied anyway, and a K-major a.
  bool accepts_types(const Checks& check) const override {
    const MatrixView& view = check.view;
    const Role own = tile.swaps_operands ? kB : kA;
    return check.types() &&
           check.require(own == kB || view.major(kA) == Major::kMN, "needs unit stride along ",
                         view.name(view.m), " in ", view.name(kA)) &&
           check.operand_strides(own) && check.aligned(own, inner_axis(view, own));
  }
};

struct Variant {
  int tile_m, tile_n;
  ClusterShape cluster;
};

std::vector<Variant> variants_of(const TileConfig& tile) {
  const int m = tile.m, n = tile.widest;
  // The table of a grouped product is made for one height.
  if (tile.is_grouped()) return {{m, n, {1, 1}}, {m / 2, n, {1, 1}}};
  if (!tile.swaps_operands)
    return {{m, n, {2, 1}}, {m, n, {1, 1}}, {m, 192, {1, 1}}, {m, 128, {1, 1}}};
  if (tile.schedule == Schedule::kSolo) return {{m, n, {1, 1}}};
  return {{m, n, {1, 1}}, {m, n, {1, 2}}, {m, n, {2, 1}}};
}

std::unique_ptr<Kernel> make_kernel(int instance, const Variant& variant, Remedy remedy) {
  TileConfig tile = kRegisterInstances[instance];
  tile.m = variant.tile_m;
  return std::make_unique<RegisterKernel>(
      KernelSpec{.instance = instance,
                 .entry = entry_point({"registers", instance}),
                 .dtype = DType::kF32,
                 .precision = Precision::kTf32,
                 .tile_n = variant.tile_n,
                 .depth = tile.depth(),
                 .cluster = variant.cluster,
                 .needs_k_major = {tile.swaps_operands, !tile.swaps_operands},
                 .remedy = remedy,
                 .copier = PassKind::kRepacking,
                 .generality = -1},
      tile, "tf32", schedule_tag(tile) + remedy_tag(remedy));
}

}  // namespace

Kernels register_family(Kind kind) {
  Kernels kernels;
  for (int instance = 0; instance < std::ssize(kRegisterInstances); ++instance) {
    const TileConfig& tile = kRegisterInstances[instance];
    if (kind != (tile.is_grouped() ? Kind::kGrouped : Kind::kPlain)) continue;
    for (const Variant& variant : variants_of(tile)) {
      for (Remedy remedy : {Remedy::kNone, Remedy::kPadded})
        kernels.push_back(make_kernel(instance, variant, remedy));
    }
  }
  return kernels;
}

}  // namespace jaxgemm
