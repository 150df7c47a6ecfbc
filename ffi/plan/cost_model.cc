#include "plan/cost_model.h"

#include <algorithm>

namespace jaxgemm {

double reference_microseconds(const MatrixView& view, const Device& device) {
  const double k = view.k.size * extent(view.outer_k);
  const double outputs = view.m.size * view.n.size * extent(view.batch);
  return 5 + k * std::max(0.05, outputs / (device.sm_count * 4e3));
}

double wgmma_microseconds(const KernelSpec& kernel, const TileOrder& order, const MatrixView& view,
                          const Device&) {
  const double k_tiles = extent(view.outer_k) * ceil_div<int64_t>(view.k.size, kTileK);
  const auto tile_clocks = [&](double b_panels) {
    const double a_panels = kernel.tile.a_panels();
    const double loads = a_panels / kernel.cluster.n + b_panels / kernel.cluster.m;
    return k_tiles * (std::max(128 * a_panels * b_panels, 180 * loads) + 20 * loads) + 300;
  };
  double clocks = order.whole_items / order.clusters * tile_clocks(kernel.tile.b_panels());
  if (order.items > order.whole_items) clocks += tile_clocks(order.piece_n / kPanel);
  return 3 + clocks / 1700;
}

}  // namespace jaxgemm
