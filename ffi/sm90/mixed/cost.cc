#include "sm90/cost.h"

#include <algorithm>
#include <cmath>

#include "codes/mixed_view.h"
#include "epilogue/epilogue.h"
#include "sm90/mixed/family.h"

namespace jaxgemm {
namespace {

struct MixedFit : HopperFit {
  JAXGEMM_FITTED(table_start);       // where scales are staged in a table
  JAXGEMM_FITTED(own_scales_start);  // where consumers read their own
  JAXGEMM_FITTED(late_scales);       // of the sum, in the same kernel

  // The instructions of a step.
  JAXGEMM_FITTED(packed_sums);     // of a packed kernel that scales its sums
  JAXGEMM_FITTED(packed_weights);  // or its weights
  JAXGEMM_FITTED(any);             // of a kernel for any codes
  JAXGEMM_FITTED(wide_tile);       // more, for one that is not skinny
  JAXGEMM_FITTED(shallow_stage);   // for stages of one step
  JAXGEMM_FITTED(column);          // that they lose to each column of wgmma
  JAXGEMM_FITTED(second_term);     // for scales in two terms
  JAXGEMM_FITTED(float_codes);     // for codes, or scaling, that go through floats
  JAXGEMM_FITTED(scaled_weights);  // for scales from a table
  JAXGEMM_FITTED(table_along_k);   // for a table that runs along K
  JAXGEMM_FITTED(short_groups);    // for groups of under two steps
  JAXGEMM_FITTED(k_major);         // for K-major codes
  JAXGEMM_FITTED(skinny_k_major);  // the same, in a skinny tile
  JAXGEMM_FITTED(nibbles);         // for XLA's own 4-bit arrays
  JAXGEMM_FITTED(uncommon_form);   // for a form without a loop of its own
  JAXGEMM_FITTED(second_team);     // the share that it leaves of those of `any`

  // What else may bound a step.
  JAXGEMM_FITTED(tensor_column);    // of wgmma
  JAXGEMM_FITTED(unshared_column);  // more, divided among the blocks of a cluster
  JAXGEMM_FITTED(copied_codes);     // of 4 bits, where they are misaligned
  JAXGEMM_FITTED(copied_row);       // of the wide operand, likewise

  // Between a block's tiles, and after its last.
  JAXGEMM_FITTED(gap);  // of a wide tile
  JAXGEMM_FITTED(skinny_gap);
  JAXGEMM_FITTED(stream_break);        // in gaps, where a streamed run passes to another tile
  JAXGEMM_FITTED(stored_column);       // of the result
  JAXGEMM_FITTED(activated_column);    // more, for any activation but relu
  JAXGEMM_FITTED(scattered_column);    // where the result's rows do not suit the usual stores
  JAXGEMM_FITTED(partial_column);      // of a slice's sums
  JAXGEMM_FITTED(cluster_sum);         // to add slices in a cluster
  JAXGEMM_FITTED(cluster_sum_column);  // for each column
};
constexpr MixedFit kFit{{{"mixed"}}};

class MixedEstimate {
 public:
  MixedEstimate(const MixedKernel& kernel, const Plan& plan, const MatrixView& view,
                const Device& device)
      : plan_(plan),
        kernel_(kernel),
        config_(kernel.config),
        order_(plan.order),
        view_(view),
        mixed_(view, config_),
        device_(device) {}

  double clocks() const {
    const int64_t columns = mixed_.columns.size,
                  column_tiles = ceil_div<int64_t>(columns, kernel_.tile_n);
    const int64_t whole = std::min<int64_t>(kernel_.tile_n, columns),
                  rest = columns - (column_tiles - 1) * whole;
    const double items = ceil_div(order_.items, order_.clusters);
    // Over many waves, each block gets its share of the narrow tiles at the edge.
    const double edge_share = (1 - 1 / items) / column_tiles;
    const double earlier = (items - 1) * (item(whole) * (1 - edge_share) + item(rest) * edge_share);
    const int64_t last =
        order_.items > order_.whole_items ? std::min<int64_t>(whole, order_.piece_n) : whole;
    const double blocks = 1.0 * order_.clusters * order_.cluster_blocks;
    const double rounds = std::ceil(blocks / sms_open_to_clusters(device_, order_.cluster_blocks));
    const double work = view_.members() * (earlier + breaks(last)) + view_.gated * item(last) +
                        mainloop(last) + (rounds - 1) * (start() + mainloop(last) + finish(last));
    return padding() + start() + throttled(overlapped({work, memory()}, kFit.memory_overlap)) +
           finish(last);
  }

 private:
  bool has_table() const { return config_.widening == Widening::kAny && mixed_.table_lines() > 0; }
  bool copies(Role role) const {
    return !kernel_.finds_aligned(view_, role) && !plan_.workspace.has_copy(role);
  }

  double start() const {
    return kFit.start + has_table() * kFit.table_start +
           config_.reads_own_scales() *
               (kFit.own_scales_start + mixed_.scales_the_sum * kFit.late_scales) +
           kFit.starting_cluster(order_.cluster_blocks);
  }

  double widening() const {
    const CodeForm& form = mixed_.form;
    const bool is_quick =
        form.kind == CodeKind::kInteger || (form.kind == CodeKind::kE4M3 && config_.is_skinny());
    double clocks =
        !config_.is_skinny() * kFit.wide_tile + (config_.stage_steps == 1) * kFit.shallow_stage +
        (form.math == ScaleMath::kTwoTerms) * kFit.second_term + !is_quick * kFit.float_codes;
    if (config_.widening == Widening::kPacked) {
      return clocks + (config_.scaling == Scaling::kSums ? kFit.packed_sums : kFit.packed_weights) +
             (mixed_.granule(2 * kTileK) < 2 * kTileK) * kFit.short_groups;
    }
    clocks += has_table() * kFit.scaled_weights + form.table_along_k * kFit.table_along_k +
              (form.math == ScaleMath::kFloats) * kFit.float_codes;
    clocks += kFit.any + form.k_major * (config_.is_skinny() ? kFit.skinny_k_major : kFit.k_major) +
              (form.storage == CodeStorage::kNibbles) * kFit.nibbles +
              !mixed_.has_common_form() * kFit.uncommon_form;
    return config_.teams() > 1 ? clocks * kFit.second_team : clocks;
  }

  double mainloop(int64_t columns) const {
    const bool has_every_width = config_.widening == Widening::kPacked &&
                                 mixed_.table_lines() <= 1 && view_.major(mixed_.wide) == Major::kK;
    const int unit = has_every_width ? kColumnUnit : kPanel;
    const double width = config_.is_skinny()
                             ? kernel_.tile_n
                             : std::max<int64_t>(kPanel, round_up<int64_t>(columns, unit));
    const double copying =
        copies(mixed_.narrow) * kFit.copied_codes * bits_of(mixed_.code_type) / 4 +
        copies(mixed_.wide) * kFit.copied_row * columns;
    const double multiply =
        width * (kFit.tensor_column + kFit.unshared_column / kernel_.cluster.size());
    const double step =
        overlapped({widening() + width * kFit.column, multiply, copying}, kFit.step_overlap);
    return round_up<int64_t>(order_.item_steps, config_.round_steps()) * step;
  }

  double store(int64_t columns) const {
    if (order_.split.uses_workspace()) return columns * kFit.partial_column;
    if (mixed_.narrow != kB || !lies_in_pairs(view_)) return columns * kFit.scattered_column;
    return columns *
           (kFit.stored_column + (view_.activation > Activation::kRelu) * kFit.activated_column);
  }

  double gap() const { return config_.is_skinny() ? kFit.skinny_gap : kFit.gap; }

  // A streamed block's run is broken where it passes from one tile to the next.
  double breaks(int64_t columns) const {
    if (order_.split.reduction != Reduction::kStream) return 0;
    return (1 + order_.item_steps / order_.split.steps) * (store(columns) + gap()) *
           kFit.stream_break;
  }

  double item(int64_t columns) const { return mainloop(columns) + store(columns) + gap(); }

  double finish(int64_t columns) const {
    if (order_.split.reduction == Reduction::kCluster)
      return kFit.cluster_sum + columns * kFit.cluster_sum_column;
    return kFit.with_second_kernel(store(columns), plan_);
  }

  double throttled(double time) const {
    const double columns = 1.0 * mixed_.rows.size / kMixedRows * mixed_.columns.size *
                           extent(view_.batch) * view_.steps() * view_.members();
    return time * kFit.power_slowdown(columns, time, kFit.step_overlap, device_);
  }

  double memory() const {
    const double scales = view_.bytes(kScale) + view_.bytes(kZero);
    return memory_clocks(view_.bytes(kA) + view_.bytes(kB) + scales, device_) /
           kFit.memory_efficiency;
  }

  double padding() const {
    const double bytes = plan_.workspace.copied_bytes();
    // With nothing to pad it is its realigning twin, whose name is the truer.
    if (bytes == 0) return kernel_.remedy == Remedy::kPadded;
    return kFit.padding(bytes, device_);
  }

  const Plan& plan_;
  const MixedKernel& kernel_;
  const MixedConfig& config_;
  const TileOrder& order_;
  const MatrixView& view_;
  const MixedView mixed_;
  const Device& device_;
};

}  // namespace

double MixedKernel::microseconds(const Plan& plan, const MatrixView& view,
                                 const Device& device) const {
  return MixedEstimate(*this, plan, view, device).clocks() / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
