#include "sm90/mixed/family.h"

#include "core/entry_points.h"
#include "schedule/stream_order.h"
#include "sm90/cost.h"

namespace jaxgemm {
namespace {

struct MixedVariant {
  int tile_n;
  ClusterShape cluster;
};

// Each goes with the instances of its kind: skinny up to a panel, and wide past that.
inline constexpr MixedVariant kMixedVariants[] = {
    {8, {1, 1}},   {16, {1, 1}},  {32, {1, 1}},  {64, {1, 1}},  {128, {1, 1}},
    {192, {1, 1}}, {256, {1, 1}}, {128, {2, 1}}, {192, {2, 1}}, {256, {2, 1}},
};

bool offers(const MixedConfig& config, const MixedVariant& variant, Remedy remedy) {
  if (variant.tile_n > config.widest || config.is_skinny() != (variant.tile_n <= kPanel))
    return false;
  if (variant.tile_n < config.narrowest()) return false;
  // Shallow stages are only for 8-bit codes in the widest tile, which has no room for deeper ones.
  if (config.stage_steps == 1 && variant.tile_n != config.widest) return false;
  if (config.widening == Widening::kPacked) return remedy != Remedy::kRealigned;
  // Blocks that share the wide operand wait for each other's staging warps, and gain nothing.
  return variant.cluster.size() == 1;
}

std::unique_ptr<Kernel> make_kernel(Kind kind, DType dtype, int instance,
                                    const MixedVariant& variant, Remedy remedy) {
  const MixedConfig& config = kMixedInstances[instance];
  return std::make_unique<MixedKernel>(
      KernelSpec{
          .instance = instance,
          .entry = entry_point({"mixed", instance, dtype}),
          .dtype = dtype,
          .codes = config.widening == Widening::kAny ? Codes::kAny : Codes::kPacked,
          .numerics = {config.scaling == Scaling::kSums ? Numerics::kScaledSums : Numerics::kPlain},
          .takes_ragged_rows = kind == Kind::kGrouped,
          .tile_n = variant.tile_n,
          .depth = config.stage_k(),
          .cluster = variant.cluster,
          .remedy = remedy},
      config.tile(),
      text(short_name(dtype), config.widening == Widening::kAny ? "_narrow" : "_packed"),
      (config.scaling == Scaling::kSums ? "_postscaled" : "") + remedy_tag(remedy));
}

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

struct MixedEstimate {
  const MixedKernel& kernel;
  const Plan& plan;
  const MatrixView& view;
  const Device& device;
  const MixedConfig& config = kernel.config;
  const TileOrder& order = plan.order;
  const MixedView mixed{view, config};

  double clocks() const {
    const int64_t columns = mixed.columns.size,
                  column_tiles = ceil_div<int64_t>(columns, kernel.tile_n);
    const int64_t whole = std::min<int64_t>(kernel.tile_n, columns),
                  rest = columns - (column_tiles - 1) * whole;
    const double items = ceil_div(order.items, order.clusters);
    // Over many waves, each block gets its share of the narrow tiles at the edge.
    const double edge_share = (1 - 1 / items) / column_tiles;
    const double earlier = (items - 1) * (item(whole) * (1 - edge_share) + item(rest) * edge_share);
    const int64_t last =
        order.items > order.whole_items ? std::min<int64_t>(whole, order.piece_n) : whole;
    const double blocks = 1.0 * order.clusters * order.cluster_blocks;
    const double rounds = std::ceil(blocks / sms_open_to_clusters(device, order.cluster_blocks));
    const double work = view.members() * (earlier + breaks(last)) + view.gated * item(last) +
                        mainloop(last) + (rounds - 1) * (start() + mainloop(last) + finish(last));
    return padding() + start() + throttled(overlapped({work, memory()}, kFit.memory_overlap)) +
           finish(last);
  }

 private:
  bool has_table() const { return config.widening == Widening::kAny && mixed.table_lines() > 0; }
  bool copies(Role role) const {
    return !kernel.finds_aligned(view, role) && !plan.workspace.has_copy(role);
  }

  double start() const {
    return kFit.start + has_table() * kFit.table_start +
           config.reads_own_scales() *
               (kFit.own_scales_start + mixed.scales_the_sum * kFit.late_scales) +
           kFit.starting_cluster(order.cluster_blocks);
  }

  double widening() const {
    const CodeForm& form = mixed.form;
    const bool is_quick =
        form.kind == CodeKind::kInteger || (form.kind == CodeKind::kE4M3 && config.is_skinny());
    double clocks =
        !config.is_skinny() * kFit.wide_tile + (config.stage_steps == 1) * kFit.shallow_stage +
        (form.math == ScaleMath::kTwoTerms) * kFit.second_term + !is_quick * kFit.float_codes;
    if (config.widening == Widening::kPacked) {
      return clocks + (config.scaling == Scaling::kSums ? kFit.packed_sums : kFit.packed_weights) +
             (mixed.granule(2 * kTileK) < 2 * kTileK) * kFit.short_groups;
    }
    clocks += has_table() * kFit.scaled_weights + form.table_along_k * kFit.table_along_k +
              (form.math == ScaleMath::kFloats) * kFit.float_codes;
    clocks += kFit.any + form.k_major * (config.is_skinny() ? kFit.skinny_k_major : kFit.k_major) +
              (form.storage == CodeStorage::kNibbles) * kFit.nibbles +
              !mixed.has_common_form() * kFit.uncommon_form;
    return config.teams() > 1 ? clocks * kFit.second_team : clocks;
  }

  double mainloop(int64_t columns) const {
    const bool has_every_width = config.widening == Widening::kPacked && mixed.table_lines() <= 1 &&
                                 view.major(mixed.wide) == Major::kK;
    const int unit = has_every_width ? kColumnUnit : kPanel;
    const double width = config.is_skinny()
                             ? kernel.tile_n
                             : std::max<int64_t>(kPanel, round_up<int64_t>(columns, unit));
    const double copying = copies(mixed.narrow) * kFit.copied_codes * bits_of(mixed.code_type) / 4 +
                           copies(mixed.wide) * kFit.copied_row * columns;
    const double multiply =
        width * (kFit.tensor_column + kFit.unshared_column / kernel.cluster.size());
    const double step =
        overlapped({widening() + width * kFit.column, multiply, copying}, kFit.step_overlap);
    return round_up<int64_t>(order.item_steps, config.round_steps()) * step;
  }

  double store(int64_t columns) const {
    if (order.split.uses_workspace()) return columns * kFit.partial_column;
    if (mixed.narrow != kB || !lies_in_pairs(view)) return columns * kFit.scattered_column;
    return columns *
           (kFit.stored_column + (view.activation > Activation::kRelu) * kFit.activated_column);
  }

  double gap() const { return config.is_skinny() ? kFit.skinny_gap : kFit.gap; }

  // A streamed block's run is broken where it passes from one tile to the next.
  double breaks(int64_t columns) const {
    if (order.split.reduction != Reduction::kStream) return 0;
    return (1 + order.item_steps / order.split.steps) * (store(columns) + gap()) *
           kFit.stream_break;
  }

  double item(int64_t columns) const { return mainloop(columns) + store(columns) + gap(); }

  double finish(int64_t columns) const {
    if (order.split.reduction == Reduction::kCluster)
      return kFit.cluster_sum + columns * kFit.cluster_sum_column;
    return kFit.with_second_kernel(store(columns), plan);
  }

  double throttled(double time) const {
    const double columns = 1.0 * mixed.rows.size / kMixedRows * mixed.columns.size *
                           extent(view.batch) * view.steps() * view.members();
    time *= kFit.power_slowdown(columns, time, kFit.step_overlap, device);
    return time * kFit.sustained_slowdown(columns * kMixedRows / kPanel, 1, time, device);
  }

  double memory() const {
    const double scales = view.bytes(kScale) + view.bytes(kZero);
    return memory_clocks(view.bytes(kA) + view.bytes(kB) + scales, device) / kFit.memory_efficiency;
  }

  double padding() const {
    const double bytes = plan.workspace.copied_bytes();
    // With nothing to pad it is its realigning twin, whose name is the truer.
    if (bytes == 0) return kernel.remedy == Remedy::kPadded;
    return kFit.padding(bytes, device);
  }
};

}  // namespace

Kernels mixed_family(Kind kind) {
  if (kind == Kind::kConvolution) return {};
  Kernels kernels;
  for (Remedy remedy : kRemedies) {
    for (DType dtype : {DType::kBF16, DType::kF16}) {
      for (int instance = 0; instance < std::ssize(kMixedInstances); ++instance) {
        for (const MixedVariant& variant : kMixedVariants) {
          if (offers(kMixedInstances[instance], variant, remedy))
            kernels.push_back(make_kernel(kind, dtype, instance, variant, remedy));
        }
      }
    }
  }
  return kernels;
}

bool MixedKernel::accepts_types(const Checks& check) const {
  if (!check.codes(config)) return false;
  if (codes == Codes::kAny) return true;
  const MixedView mixed(check.view, config);
  const auto fetches = [&](Role role) {
    return check.scale_lines(mixed, role) &&
           (!mixed.stages(role) || check.aligned(role, mixed.rows));
  };
  return check.aligned(mixed.narrow, mixed.rows) && fetches(kScale) && fetches(kZero);
}

// The run that gives every SM the same share, if that cuts the tiles unevenly; else 0.
int64_t MixedKernel::stream_run(const TileGrid& tiles, int64_t steps, const Device& device) const {
  const int64_t all_steps = StreamOrder::all_steps(tiles.m, steps);
  if (!config.is_skinny() || tiles.batch > 1 || tiles.cluster_columns() > 1 ||
      all_steps > kMaxDimension / 2)
    return 0;
  const int64_t run =
      round_up<int64_t>(ceil_div<int64_t>(all_steps, device.sm_count), kMixedSliceSteps);
  const int64_t tile_steps = StreamOrder::all_steps(1, steps);
  return run % tile_steps != 0 && tile_steps % run != 0 ? run : 0;
}

StageLayout MixedKernel::ring(const MatrixView& view, const TileOrder& order, int room,
                              int64_t steps) const {
  const MixedView mixed(view, config);
  const int64_t columns = std::min<int64_t>(tile_n, mixed.columns.size);
  const bool k_major = view.major(mixed.wide) == Major::kK;
  // wgmma reads a skinny tile's whole width, however few rows are fetched.
  const int step_rows = k_major && config.is_skinny() ? tile_n : round_up<int>(columns, kPanel);
  const int table_bytes = mixed.table_bytes();

  StageLayout layout{};
  layout.b_rows = k_major ? std::min<int>(columns, kPanel) : kPanel;
  layout.b_offset = mixed.code_bytes();
  layout.extra_offset = layout.b_offset + config.stage_steps * step_rows * kSwizzleBytes;
  layout.stage_bytes = layout.extra_offset + round_up(table_bytes, kSwizzleRows * kSwizzleBytes);
  const int fixed_bytes =
      kBarrierBytes + (config.teams() - 1) * kTeamWarps * tile_n * kColumnSumBytes;
  const int most = std::min<int64_t>(
      {config.stages_of(steps), kMaxStages, (room - fixed_bytes) / layout.stage_bytes});
  set_ring(layout, config.usable_stages(most), fixed_bytes,
           {std::min<int64_t>(kMixedRows, mixed.rows.size), columns, config.column_unit(),
            order.cluster_slices()});
  return layout;
}

double MixedKernel::wanted_stages(const Plan& plan, double steps_in_flight) const {
  const uint32_t most = plan.stages.stages.divisor();
  // Its stages are small, and it waits for the tensor cores.
  if (!config.is_skinny()) return most;
  // The part of a stage is rounded up unless it is small.
  const int in_use = config.teams() * config.round_stages();
  const double stages = in_use + std::max<double>(steps_in_flight / config.stage_steps + 0.75,
                                                  config.teams() > 1 ? in_use : 0);
  return config.usable_stages(std::min<double>(stages, most));
}

double MixedKernel::microseconds(const Plan& plan, const MatrixView& view,
                                 const Device& device) const {
  return MixedEstimate{*this, plan, view, device}.clocks() / kClocksPerMicrosecond;
}

}  // namespace jaxgemm
