#include "sm90/mixed/family.h"

#include "core/entry_points.h"
#include "plan/checks.h"
#include "schedule/stream_order.h"
#include "sm90/mixed/instances.h"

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
      config);
}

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

MixedKernel::MixedKernel(KernelSpec spec, const MixedConfig& config)
    : WgmmaKernel(
          spec, config.tile(),
          text(short_name(spec.dtype), spec.codes == Codes::kAny ? "_narrow" : "_packed"),
          (config.scaling == Scaling::kSums ? "_postscaled" : "") + remedy_tag(spec.remedy)),
      config(config) {}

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

StageLayout MixedKernel::ring(const MatrixView& view, int room, int64_t steps,
                              int cluster_slices) const {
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
            cluster_slices});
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

}  // namespace jaxgemm
