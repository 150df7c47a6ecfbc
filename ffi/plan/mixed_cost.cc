#include <algorithm>
#include <cmath>

#include "plan/cost_constants.h"
#include "plan/cost_model.h"
#include "plan/mixed_view.h"

namespace jaxgemm {

double mixed_microseconds(const Plan& plan, const MatrixView& view, const Device& device) {
  const MixedView mixed(view, plan.kernel->mixed);
  const KernelSpec& kernel = *plan.kernel;
  const TileOrder& order = plan.order;
  const double blocks = 1.0 * order.clusters * order.cluster_blocks;
  const double rounds = std::ceil(blocks / sms_open_to_clusters(device, order.cluster_blocks));
  const double width = std::min<double>(kernel.tile_n, round_up<int64_t>(mixed.columns.size, 32));
  const double last =
      order.items > order.whole_items ? std::min<double>(width, order.piece_n) : width;
  const double widen = kernel.mixed.widening == Widening::kPacked
                           ? (kernel.mixed.scaling == Scaling::kSums ? 200 : 270)
                           : 340;
  const auto item = [&](double w) {
    return order.item_steps * overlapped({4 * w, widen}, 4) + 500 + 6 * w;
  };
  const double work =
      rounds * ((ceil_div(order.items, order.clusters) - 1) * item(width) + item(last));
  const double memory = view.bytes(mixed.narrow) / device.memory_bytes_per_second * 1.7e9;
  const double extra = order.cluster_blocks > 1 && kernel.cluster.size() == 1 ? 2500 + 20 * width
                       : order.split.slices() > 1                             ? 3500 + 30 * width
                                                                              : 0;
  const double copy = kernel.remedy == Remedy::kRealigned && !kernel.finds_aligned(view, mixed.wide)
                          ? 2
                      : kernel.remedy != Remedy::kNone ? 1.01
                                                       : 1;
  return (3000 + extra + copy * overlapped({work, memory}, 4)) / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
