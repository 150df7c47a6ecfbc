#include "sm90/k_major/family.h"

#include "core/entry_points.h"
#include "passes/split_f32.h"
#include "plan/planner.h"
#include "schedule/flat_k.h"
#include "sm90/k_major/instances.h"

namespace jaxgemm {
namespace {

struct KMajorVariant {
  Schedule schedule;
  int tile_n;
  ClusterShape cluster;
};

// Each goes with the instances of its schedule that are wide enough.
inline constexpr KMajorVariant kKMajorVariants[] = {
    {Schedule::kCooperative, 256, {2, 1}}, {Schedule::kCooperative, 256, {1, 1}},
    {Schedule::kCooperative, 192, {2, 1}}, {Schedule::kCooperative, 192, {1, 1}},
    {Schedule::kCooperative, 128, {2, 1}}, {Schedule::kCooperative, 128, {1, 1}},
    {Schedule::kPingPong, 192, {2, 1}},    {Schedule::kPingPong, 192, {1, 2}},
    {Schedule::kPingPong, 192, {1, 1}},    {Schedule::kPingPong, 128, {2, 1}},
    {Schedule::kSolo, 128, {1, 1}},        {Schedule::kSolo, 128, {2, 1}},
    {Schedule::kSolo, 64, {1, 1}},
};

bool offers(const TileConfig& tile, const KMajorVariant& variant, Remedy remedy) {
  if (variant.schedule != tile.schedule || variant.tile_n > tile.widest) return false;
  if (tile.is_grouped() && variant.cluster.m > 1) return false;
  if (tile.promotes_in_turn() && variant.tile_n < tile.widest) return false;
  if (tile.splits_f32()) return remedy == Remedy::kPadded;
  return remedy != Remedy::kRealigned || (tile.transposes_panels() && variant.cluster.size() == 1);
}

std::unique_ptr<Kernel> make_kernel(int instance, const KMajorVariant& variant, Remedy remedy) {
  struct Traits {
    const char *type, *tag;
    DType dtype;
    Precision precision;
  };
  // In the order of Arithmetic.
  constexpr Traits kTraits[] = {{},
                                {"tf32", "", DType::kF32, Precision::kTf32},
                                {"int8", "", DType::kI8, Precision::kFull},
                                {"fp8", "_fastacc", DType::kE4M3, Precision::kFast},
                                {"fp8", "", DType::kE4M3, Precision::kFull},
                                {"f32", "_split", DType::kF32, Precision::kFull}};
  const TileConfig& tile = kKMajorInstances[instance];
  const auto& [type, tag, dtype, precision] = kTraits[static_cast<int>(tile.arithmetic)];
  KernelSpec spec{
      .instance = instance,
      .entry = entry_point({"k_major", instance}),
      .bare_entry = entry_point({.family = "k_major", .instance = instance, .is_bare = true}),
      .dtype = dtype,
      .precision = precision,
      .numerics = {tile.splits_f32() ? Numerics::kSplitTerms : Numerics::kPlain},
      .tile_n = variant.tile_n,
      .depth = tile.depth(),
      .cluster = variant.cluster,
      .needs_k_major = {!tile.transposes_panels(),
                        !tile.transposes_panels() && !tile.swaps_operands},
      .remedy = remedy,
      .copier = tile.splits_f32() ? PassKind::kSplitting : PassKind::kRepacking,
      .generality = tile.arithmetic == Arithmetic::kFp8};
  if (dtype != DType::kF32) spec.second_dtype = is_fp8(dtype) ? DType::kE5M2 : DType::kU8;
  return std::make_unique<KMajorKernel>(
      spec, tile, type, schedule_tag(tile) + tag + (tile.splits_f32() ? "" : remedy_tag(remedy)));
}

bool takes_operand_scales(const Checks& check, const TileConfig& tile) {
  const MatrixView& view = check.view;
  if (!has_operand_scales(view.tensors)) return true;
  const auto has_blocks = [](const Axis& axis) { return axis.block > 1; };
  if (!check.require(std::ranges::none_of(view.batch, has_blocks),
                     "takes no blocks along a batch axis"))
    return false;
  if (!view.has_block_scales()) return true;
  const auto is_f32 = [&](Role role) { return view.tensors[role].dtype == DType::kF32; };
  return check.require(tile.arithmetic == Arithmetic::kFp8, "takes no scales that vary along K") &&
         check.require(view.outer_k.empty(), "takes scales along 1 contracted axis only") &&
         check.require(view.k.block % view.step_k() == 0, "needs blocks of a multiple of ",
                       view.step_k(), " along K, but they are ", view.k.block) &&
         check.require(is_f32(kAScale) && is_f32(kBScale),
                       "needs f32 scales where one varies along K") &&
         check.require(std::max(view.span_bytes(kAScale), view.span_bytes(kBScale)) <= UINT32_MAX,
                       "takes up to 4 GiB of block scales");
}

bool takes_splitting(const Checks& check) {
  const MatrixView& view = check.view;
  // A line's note counts each of its values once.
  const auto is_in_both = [](const Axis& axis) { return axis.stride[kA] && axis.stride[kB]; };
  return check.require(!view.gated, "takes no gated product") && check.fused_epilogue() &&
         check.require(std::ranges::all_of(view.outer_k, is_in_both),
                       "takes no operand that is broadcast along a contracted axis") &&
         check.require(view.k.size * extent(view.outer_k) >= 2 * kLeastSplitTerms,
                       "is less accurate than FMA for a K below ", 2 * kLeastSplitTerms) &&
         check.require(FlatK::length(view, view.step_k()) <= FlatK::kLongest, "takes a K of up to ",
                       FlatK::kLongest);
}

}  // namespace

Kernels k_major_family(Kind kind) {
  Kernels kernels;
  for (Remedy remedy : kRemedies) {
    for (int instance = 0; instance < std::ssize(kKMajorInstances); ++instance) {
      const TileConfig& tile = kKMajorInstances[instance];
      if (kind != (tile.is_grouped() ? Kind::kGrouped : Kind::kPlain)) continue;
      for (const KMajorVariant& variant : kKMajorVariants) {
        if (offers(tile, variant, remedy))
          kernels.push_back(make_kernel(instance, variant, remedy));
      }
    }
  }
  return kernels;
}

bool KMajorKernel::accepts_types(const Checks& check) const {
  return check.types() && takes_operand_scales(check, tile) &&
         (!tile.splits_f32() || takes_splitting(check));
}

Tier KMajorKernel::tier(const MatrixView& view, std::span<const Kernel* const> allowed) const {
  // The passes of split f32 cost a small product more than FMA does.
  return tile.splits_f32() ? Tier::kSimt : WgmmaKernel::tier(view, allowed);
}

WorkspaceLayout KMajorKernel::workspace(const MatrixView& view, const KSplit& split) const {
  WorkspaceLayout layout = WgmmaKernel::workspace(view, split);
  if (!tile.splits_f32()) return layout;
  for (Role role : {kA, kB}) {
    const int64_t lines = view.bytes(role) / sizeof(float) / view.k.size / extent(view.outer_k);
    if (layout.sizes[layout.copy_of(role)] < kFarPastAnyBudget)
      layout.sizes[layout.notes_of(role)] = lines * sizeof(LineNote);
  }
  layout.sizes[layout.kFlags] = sizeof(uint32_t) * extent(view.batch) *
                                ceil_div<int64_t>(view.m.size, kExactTile) *
                                ceil_div<int64_t>(view.n.size, kExactTile);
  return layout;
}

std::string KMajorKernel::describe(const Explanation& explanation) const {
  if (tile.splits_f32())
    return "; a and b are split into two f16 terms, and FMA takes over any tile in doubt";
  return WgmmaKernel::describe(explanation);
}

}  // namespace jaxgemm
