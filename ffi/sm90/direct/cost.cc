#include <algorithm>
#include <cmath>

#include "plan/cost_model.h"
#include "sm90/cost_constants.h"
#include "sm90/direct/grid.h"

namespace jaxgemm {

double reference_microseconds(const MatrixView& view, const Device& device) {
  const double k = view.k.size * extent(view.outer_k);
  const double outputs = view.m.size * view.n.size * extent(view.batch);
  return 3 + k * std::max(0.05, outputs / (device.sm_count * 4e3));
}

double direct_microseconds(const KSplit& split, const MatrixView& view, const Device& device) {
  constexpr int kResidentWarps = 18;  // of an SM, by their registers
  const DirectGrid grid(view, split);
  const double depth = std::min<double>(1, ceil_div<int64_t>(view.k.size, 16) / 4.0);
  const double steps = 1.0 * ceil_div<uint32_t>(split.slices(), grid.warps) * split.slice_steps;
  const double sum =
      split.slices() > 1 ? kFit.direct_sum + kFit.direct_sum_slice * split.slices() : 0;
  const double blocks_per_sm = ceil_div<int64_t>(grid.blocks, device.sm_count);
  const double waves = std::max(1.0, blocks_per_sm / (kResidentWarps / grid.warps));
  const double latency = waves * (steps * (kFit.direct_latency + kFit.direct_issue * depth) + sum);

  const double lines = std::min<double>(1, (view.m.size + view.n.size) / 24.0);
  const double tile =
      kFit.direct_tile + split.steps * depth * (kFit.direct_step + lines * kFit.direct_lines);
  const double work = ceil_div<int64_t>(grid.tiles, device.sm_count) * tile;
  return (kFit.direct_start + latency + work) / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
