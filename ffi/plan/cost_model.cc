#include "plan/cost_model.h"

#include <algorithm>
#include <cmath>

#include "plan/alignment.h"
#include "plan/direct_grid.h"

namespace jaxgemm {
namespace {

// Fitted to timings of every candidate plan over random shapes. Times are in SM clocks.
struct Constants {
  double start = 2900;              // from the previous kernel's end to the first data
  double cold_start = 500;          // more, where the set-up cannot overlap that kernel
  double cluster_start = 100;       // more, for a cluster
  double cluster_block_start = 30;  // and for each of its blocks
  double bytes_into_sm = 62;        // a clock
  double bytes_from_l2 = 5000;      // a clock, over all SMs
  double step_floor = 130;          // the barriers and issue of one step
  double load_latency = 1300;
  double realigned_panel = 250;
  double realigned_start = 400;
  double l2_power = 0.003;     // a byte fetched slows a power-limited GPU by this much
  double narrow_power = 0.05;  // and so does each extra reading of a from shared memory
  double split_line = 0.2;     // extra traffic of boxes that straddle cache lines
  double tile_gap = 400;       // between a cooperative block's tiles
  double pingpong_gap = 50;
  double store_start = 500;
  double chunk = 400;  // a warp's time to send one chunk by TMA
  double chunk_in_words = 600;
  double chunk_in_halves = 1000;
  double addend_chunk = 450;
  double bytes_out_of_sm = 30;  // a clock
  double cluster_sum = 1100;
  double cluster_sum_byte = 0.03;
  double cluster_sum_slice = 40;
  double second_kernel = 3000;
  double second_kernel_slice = 30;
  double second_kernel_byte = 0.0004;
  double padding_kernel = 2800;
  double padding_efficiency = 0.8;
  double memory_efficiency = 0.92;
  double short_run = 0.05;  // slowdown of memory when it is read 128 bytes at a time
  double write_weight = 1;
  double direct_start = 1300;
  double direct_latency = 800;
  double direct_issue = 500;
  double direct_tile = 80;
  double direct_step = 100;
  double direct_lines = 150;
  double direct_sum = 150;
  double direct_sum_slice = 10;
  double direct_overlap = 2;
  double step_overlap = 6;  // the exponents of `overlapped`
  double memory_overlap = 5;
  double epilogue_overlap = 3;
};

constexpr Constants kFit;
constexpr double kClocksPerMicrosecond = 1700;
// Clusters do not span GPCs, whose sizes are not all multiples of a large cluster's.
constexpr double kShareOpenToLargeClusters = 120.0 / 132;

// The time of activities that overlap, but not perfectly.
double overlapped(std::initializer_list<double> times, double exponent) {
  double sum = 0;
  for (double time : times) sum += std::pow(time, exponent);
  return std::pow(sum, 1 / exponent);
}

class Estimate {
 public:
  Estimate(const Plan& plan, const MatrixView& view, const Device& device)
      : plan_(plan), kernel_(*plan.kernel), order_(plan.order), view_(view), device_(device) {
    const double blocks = 1.0 * order_.clusters * order_.cluster_blocks;
    const double sms =
        device.sm_count * (order_.cluster_blocks > 2 ? kShareOpenToLargeClusters : 1);
    const int slots = plan.residency == Residency::kWhole ? 1 : 2;
    busy_sms_ = std::min(blocks, sms);
    sharing_ = std::min<double>(slots, std::ceil(blocks / sms));
    rounds_ = std::ceil(blocks / (sms * slots));
    store_alignment_ = split().reduction == Reduction::kWorkspace
                           ? kVectorBytes
                           : alignment_class(view, kD, view.n);
  }

  double clocks() const {
    const double width = ceil_div<int64_t>(view_.n.size, kernel_.tile_n) > 1
                             ? kernel_.tile_n
                             : round_up<int64_t>(view_.n.size, kColumnUnit);
    const bool has_tail = order_.items > order_.whole_items;
    const double last_width = has_tail ? std::min<double>(width, order_.piece_n) : width;
    const double earlier_items = ceil_div(order_.items, order_.clusters) - 1;
    const double work = earlier_items * item(width) + order_.item_steps * step(last_width) +
                        (rounds_ - 1) * (order_.item_steps * step(width) + start() + finish(width));
    return padding() + start() + overlapped({work, memory()}, kFit.memory_overlap) +
           finish(last_width);
  }

 private:
  const KSplit& split() const { return order_.split; }
  bool is(Schedule schedule) const { return kernel_.tile.schedule == schedule; }
  bool realigns(Role role) const {
    return kernel_.remedy == Remedy::kRealigned && !kernel_.finds_aligned(view_, role);
  }
  double memory_bytes_per_clock() const {
    return device_.memory_bytes_per_second / 1e6 / kClocksPerMicrosecond;
  }
  double rows() const { return std::min<int64_t>(kernel_.tile.m, view_.m.size); }
  int result_bytes() const {
    return split().reduction == Reduction::kWorkspace ? 4 : bytes_of(view_.tensors[kD].dtype);
  }

  double start() const {
    const int blocks = order_.cluster_blocks;
    return kFit.start + (plan_.residency == Residency::kHalf ? 0 : kFit.cold_start) +
           (blocks > 1 ? kFit.cluster_start + blocks * kFit.cluster_block_start : 0) +
           (kernel_.remedy == Remedy::kRealigned ? kFit.realigned_start : 0);
  }

  double line_traffic(Role role) const {
    const bool whole_lines =
        (plan_.workspace.padded_bytes[role] > 0 ||
         kernel_.row_axis(view_, role).stride[role] % kPanel == 0) &&
        (role == kA || kernel_.b_major == Major::kK || kernel_.tile_n % kPanel == 0);
    return whole_lines ? 1 : 1 + kFit.split_line;
  }

  double step(double width) const {
    const double a_panels = kernel_.tile.a_panels(), b_panels = std::ceil(width / kPanel);
    const double a_bytes = a_panels * plan_.stages.a_rows * kSwizzleBytes;
    const double b_bytes = b_panels * plan_.stages.b_rows * kSwizzleBytes;
    const double fetched = a_bytes * line_traffic(kA) / kernel_.cluster.n +
                           b_bytes * line_traffic(kB) / kernel_.cluster.m;
    // wgmma takes 2 clocks a column, unless reading its operands takes longer.
    const double multiply = a_panels * std::max(2 * width, kPanel + width);
    const double realign =
        kFit.realigned_panel * (realigns(kA) * a_panels + realigns(kB) * b_panels);
    const double in_flight = std::max<double>(1, plan_.stages.stages.divisor() - (realign ? 2 : 1));
    const double refill = order_.item_steps > in_flight ? kFit.load_latency / in_flight : 0;
    const double load = busy_sms_ / device_.sm_count * sharing_;
    return overlapped({sharing_ * multiply, sharing_ * (a_bytes + b_bytes) / kFit.bytes_into_sm,
                       sharing_ * busy_sms_ * fetched / kFit.bytes_from_l2,
                       kFit.step_floor + realign, refill},
                      kFit.step_overlap) +
           load * (kFit.l2_power * fetched + kFit.narrow_power * a_panels * 256);
  }

  double epilogue(double width) const {
    const double slabs = std::min<double>(kernel_.tile.slabs(), std::ceil(rows() / kPanel));
    const double chunks = slabs * std::ceil(width * result_bytes() / kSwizzleBytes);
    const double fill = std::min<double>(1, rows() / kWarpRows);
    const double chunk = store_alignment_ == kVectorBytes ? kFit.chunk
                         : store_alignment_ >= 4          ? kFit.chunk_in_words * fill
                                                          : kFit.chunk_in_halves * fill;
    const double addend = view_.tensors[kC].present ? kFit.addend_chunk : 0;
    const double written = rows() * std::min<double>(width, view_.n.size) * result_bytes();
    return std::max(chunks * (chunk + addend), written / kFit.bytes_out_of_sm);
  }

  // One tile, where another follows it.
  double item(double width) const {
    const double mainloop = order_.item_steps * step(width), store = epilogue(width);
    if (is(Schedule::kPingPong) || sharing_ > 1) {
      const double own = is(Schedule::kPingPong) ? (mainloop + store) / 2 : mainloop / 2 + store;
      return overlapped({mainloop, own}, 2 * kFit.epilogue_overlap) + kFit.pingpong_gap;
    }
    const bool overlaps =
        is(Schedule::kCooperative) && result_bytes() == 2 && !view_.tensors[kC].present;
    return kFit.tile_gap +
           (overlaps ? overlapped({mainloop, store}, kFit.epilogue_overlap) : mainloop + store);
  }

  double finish(double width) const {
    const double slices = split().slices();
    if (split().reduction == Reduction::kCluster) {
      return kFit.cluster_sum + slices * kFit.cluster_sum_slice +
             rows() * width * 4 * kFit.cluster_sum_byte;
    }
    const double store = kFit.store_start + epilogue(width);
    if (split().reduction != Reduction::kWorkspace) return store;
    return store + kFit.second_kernel + slices * kFit.second_kernel_slice +
           plan_.workspace.partial_bytes * kFit.second_kernel_byte;
  }

  double memory() const {
    double bytes = kFit.write_weight * view_.bytes(kD) * (order_.items > order_.clusters);
    for (Role role : {kA, kB}) {
      const int run = role == kA ? kernel_.tile.m : kernel_.tile_n;
      const bool short_runs = kernel_.major(role) == Major::kK || run <= kPanel;
      bytes += view_.bytes(role) * (short_runs ? 1 + kFit.short_run : 1);
    }
    return bytes / (kFit.memory_efficiency * memory_bytes_per_clock());
  }

  double padding() const {
    const double bytes = plan_.workspace.partials_offset();
    if (bytes == 0) return 0;
    return kFit.padding_kernel + 2 * bytes / (kFit.padding_efficiency * memory_bytes_per_clock());
  }

  const Plan& plan_;
  const KernelSpec& kernel_;
  const TileOrder& order_;
  const MatrixView& view_;
  const Device& device_;
  double busy_sms_;
  double sharing_;  // blocks on the busiest SM
  double rounds_;   // of blocks, where the grid is larger than the GPU holds
  int store_alignment_;
};

}  // namespace

double reference_microseconds(const MatrixView& view, const Device& device) {
  const double k = view.k.size * extent(view.outer_k);
  const double outputs = view.m.size * view.n.size * extent(view.batch);
  return 3 + k * std::max(0.05, outputs / (device.sm_count * 4e3));
}

double direct_microseconds(const KSplit& split, const MatrixView& view, const Device& device) {
  const DirectGrid grid(view, split);
  const double depth = std::min<double>(1, ceil_div<int64_t>(view.k.size, 16) / 4.0);
  const double rounds = ceil_div<uint32_t>(split.slices(), grid.warps);
  const double chain =
      rounds * split.slice_steps * (kFit.direct_latency + kFit.direct_issue * depth);
  const double tiles_per_sm = ceil_div<int64_t>(grid.tiles, device.sm_count);
  const double lines = std::min<double>(1, (view.m.size + view.n.size) / 24.0);
  const double work =
      tiles_per_sm *
      (kFit.direct_tile + split.steps * depth * (kFit.direct_step + lines * kFit.direct_lines));
  const double sum =
      split.slices() > 1 ? kFit.direct_sum + kFit.direct_sum_slice * split.slices() : 0;
  return (kFit.direct_start + overlapped({chain, work}, kFit.direct_overlap) + sum) /
         kClocksPerMicrosecond;
}

double wgmma_microseconds(const Plan& plan, const MatrixView& view, const Device& device) {
  return Estimate(plan, view, device).clocks() / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
