#include <algorithm>
#include <cmath>

#include "plan/cost_model.h"
#include "sm90/direct/grid.h"

namespace jaxgemm {
namespace {

struct DirectFit : Fit {
  JAXGEMM_FITTED(start);      // from the previous kernel's end
  JAXGEMM_FITTED(latency);    // of a warp's step
  JAXGEMM_FITTED(issue);      // more, for a whole step of K
  JAXGEMM_FITTED(sum);        // to add the warps' slices
  JAXGEMM_FITTED(sum_slice);  // for each of them
  JAXGEMM_FITTED(tile);       // that one keeps its SM busy for
  JAXGEMM_FITTED(step);       // more, for each of its steps
  JAXGEMM_FITTED(lines);      // and for the cache lines that a step touches
};
constexpr DirectFit kFit{{"direct"}};

}  // namespace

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
  const double sum = split.slices() > 1 ? kFit.sum + kFit.sum_slice * split.slices() : 0;
  const double blocks_per_sm = ceil_div<int64_t>(grid.blocks, device.sm_count);
  const double waves = std::max(1.0, blocks_per_sm / (kResidentWarps / grid.warps));
  const double latency = waves * (steps * (kFit.latency + kFit.issue * depth) + sum);

  const double lines = std::min<double>(1, (view.m.size + view.n.size) / 24.0);
  const double tile = kFit.tile + split.steps * depth * (kFit.step + lines * kFit.lines);
  const double work = ceil_div<int64_t>(grid.tiles, device.sm_count) * tile;
  return (kFit.start + latency + work) / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
