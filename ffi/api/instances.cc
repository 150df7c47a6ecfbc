#include "api/instances.h"

#include <algorithm>
#include <limits>
#include <set>
#include <vector>

#include "core/entry_points.h"
#include "core/text.h"
#include "portable/instances.h"
#include "sm90/conv/instances.h"
#include "sm90/dense/instances.h"
#include "sm90/direct/grid.h"
#include "sm90/k_major/instances.h"
#include "sm90/mixed/instances.h"

namespace jaxgemm {
namespace {

constexpr int kEveryLaterGpu = std::numeric_limits<int>::max();

constexpr bool has_small_clusters(const auto& variants) {
  return std::ranges::all_of(
      variants, [](const auto& variant) { return variant.cluster.size() <= kMostSharers; });
}

static_assert(has_small_clusters(kDenseVariants) && has_small_clusters(kGroupedVariants) &&
              has_small_clusters(kMixedVariants) && has_small_clusters(kKMajorVariants));

bool offers(const Variant& variant, Remedy remedy) {
  if (kDenseInstances[variant.instance].loader == Loader::kRealigning)
    return remedy == Remedy::kRealigned;
  return remedy == Remedy::kNone || (remedy == Remedy::kPadded && variant.also_padded);
}

constexpr const char* kRemedies[] = {"", "_padded", "_realigned"};
constexpr const char* kSchedules[] = {"cooperative", "pingpong", "solo"};

std::string remedy_tag(Remedy remedy) { return kRemedies[static_cast<int>(remedy)]; }
std::string schedule_tag(const TileConfig& tile) {
  return text("_", tile.swaps_operands ? "swapped" : kSchedules[static_cast<int>(tile.schedule)]);
}

// Completes one of Hopper's, whose name has `type` before its tile and `tags` after its cluster.
KernelSpec wgmma_kernel(KernelSpec kernel, std::string_view type, std::string_view tags) {
  const int element = bytes_of(kernel.dtype);
  kernel.min_compute_capability = kernel.max_compute_capability = kHopper;
  kernel.alignment_bytes = kernel.remedy == Remedy::kNone ? kVectorBytes : element;
  kernel.name = text("sm90_wgmma_", type, "_", kernel.tile.m, "x", kernel.tile_n, "x",
                     kernel.depth(), "_", kernel.cluster.m, "x", kernel.cluster.n, tags, "_align",
                     kernel.alignment_bytes / element);
  return kernel;
}

KernelSpec dense_kernel(DType dtype, Major a_major, Major b_major, const TileConfig& tile,
                        int instance, int tile_n, ClusterShape cluster, Remedy remedy) {
  const std::string form = !tile.convolves ? layout_name(a_major, b_major) + remedy_tag(remedy)
                           : b_major == Major::kK ? "dgrad"
                                                  : "fprop";
  return wgmma_kernel({.family = Family::kWgmma,
                       .dtype = dtype,
                       .a_major = a_major,
                       .b_major = b_major,
                       .tile = tile,
                       .tile_n = tile_n,
                       .cluster = cluster,
                       .remedy = remedy,
                       .instance = instance,
                       .entry = entry_point({tile.convolves ? "conv" : "dense", instance, dtype,
                                             a_major, b_major, tile.ragged})},
                      short_name(dtype), schedule_tag(tile) + "_" + form);
}

bool offers(const TileConfig& tile, const KMajorVariant& variant, Remedy remedy) {
  if (variant.schedule != tile.schedule || variant.tile_n > tile.widest) return false;
  if (tile.is_grouped() && variant.cluster.m > 1) return false;
  if (tile.promotes_in_turn() && variant.tile_n < tile.widest) return false;
  if (tile.splits_f32()) return remedy == Remedy::kPadded;
  return remedy != Remedy::kRealigned || (tile.transposes_panels() && variant.cluster.size() == 1);
}

KernelSpec k_major_kernel(int instance, const KMajorVariant& variant, Remedy remedy) {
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
  return wgmma_kernel({.family = Family::kWgmma,
                       .dtype = dtype,
                       .precision = precision,
                       .tile = tile,
                       .tile_n = variant.tile_n,
                       .cluster = variant.cluster,
                       .remedy = remedy,
                       .instance = instance,
                       .entry = entry_point({"k_major", instance})},
                      type,
                      schedule_tag(tile) + tag + (tile.splits_f32() ? "" : remedy_tag(remedy)));
}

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

KernelSpec mixed_kernel(DType dtype, int instance, const MixedVariant& variant, Remedy remedy) {
  const MixedConfig& config = kMixedInstances[instance];
  return wgmma_kernel(
      {.family = Family::kMixed,
       .dtype = dtype,
       .tile = config.tile(),
       .tile_n = variant.tile_n,
       .cluster = variant.cluster,
       .remedy = remedy,
       .instance = instance,
       .mixed = config,
       .entry = entry_point({"mixed", instance, dtype})},
      text(short_name(dtype), config.widening == Widening::kAny ? "_narrow" : "_packed"),
      (config.scaling == Scaling::kSums ? "_postscaled" : "") + remedy_tag(remedy));
}

KernelSpec direct_kernel(DType dtype) {
  return {
      .name = text("sm90_mma_", short_name(dtype), "_", kDirectTileM, "x", kDirectTileN, "x",
                   kTileK, "_direct_align1"),
      .family = Family::kDirect,
      .min_compute_capability = kHopper,
      .max_compute_capability = kHopper,
      .alignment_bytes = bytes_of(dtype),
      .dtype = dtype,
      .tile = {kDirectTileM, kDirectTileN, Schedule::kSolo, Loader::kTma},
      .tile_n = kDirectTileN,
  };
}

std::string threadblock_type(const ThreadblockConfig& config) {
  constexpr const char* kCodes[] = {"", "_narrow", "_packed", "_bytes"};
  return text(config.precision() == Precision::kTf32 ? "tf32" : short_name(config.type),
              kCodes[static_cast<int>(config.codes)]);
}

// With loads of a and b that are so many bytes wide, or 0 for the widest that each call allows.
KernelSpec threadblock_kernel(int instance, int a_bytes, int b_bytes) {
  const ThreadblockConfig& config = kThreadblockInstances[instance];
  const int element = bytes_of(config.type);
  KernelSpec kernel{
      .family = Family::kThreadblock,
      .min_compute_capability = config.architecture,
      .max_compute_capability = kEveryLaterGpu,
      .alignment_bytes = std::max(element, std::min(a_bytes, b_bytes)),
      .dtype = config.type,
      .precision = config.precision(),
      .tile = {config.tile.m, config.tile.n, Schedule::kSolo, Loader::kTma},
      .tile_n = config.tile.n,
      .instance = instance,
      .mixed = config.mixed(),
      .threadblock = config,
      .load_bytes = {a_bytes, b_bytes},
      .entry = entry_point({"portable", instance}),
  };
  kernel.name =
      text("sm", config.architecture, "_", family_name(kernel), "_", threadblock_type(config), "_",
           config.tile.m, "x", config.tile.n, "x", config.depth,
           config.operation == WarpOperation::kWmma
               ? text("_", config.wmma.m, "x", config.wmma.n, "x", kInstructionK)
               : "",
           kernel.precision == Precision::kF16 ? "_f16acc" : "",
           a_bytes != b_bytes ? text("_a", a_bytes / element, "b", b_bytes / element) : "",
           "_align", kernel.alignment_bytes / element);
  return kernel;
}

void add_threadblock_kernels(std::vector<KernelSpec>& kernels, int instance) {
  const ThreadblockConfig& config = kThreadblockInstances[instance];
  if (config.codes != Codes::kNone) return kernels.push_back(threadblock_kernel(instance, 0, 0));
  const std::set<int, std::greater<>> widths{kVectorBytes, 8, 4, bytes_of(config.type)};
  for (int a_bytes : widths) {
    for (int b_bytes : widths) kernels.push_back(threadblock_kernel(instance, a_bytes, b_bytes));
  }
}

void add_mixed_and_k_major_kernels(std::vector<KernelSpec>& kernels, Remedy remedy, bool grouped) {
  for (DType dtype : {DType::kBF16, DType::kF16}) {
    for (int instance = 0; instance < std::ssize(kMixedInstances); ++instance) {
      for (const MixedVariant& variant : kMixedVariants) {
        if (offers(kMixedInstances[instance], variant, remedy))
          kernels.push_back(mixed_kernel(dtype, instance, variant, remedy));
      }
    }
  }
  for (int instance = 0; instance < std::ssize(kKMajorInstances); ++instance) {
    const TileConfig& tile = kKMajorInstances[instance];
    for (const KMajorVariant& variant : kKMajorVariants) {
      if (tile.is_grouped() == grouped && offers(tile, variant, remedy))
        kernels.push_back(k_major_kernel(instance, variant, remedy));
    }
  }
}

// Of plans that cost the same the planner takes the first, so the plainest kernels lead.
std::vector<KernelSpec> list_hopper_kernels(bool grouped) {
  const auto variants = grouped ? std::span<const Variant>(kGroupedVariants) : kDenseVariants;
  std::vector<KernelSpec> kernels;
  for (Remedy remedy : {Remedy::kNone, Remedy::kPadded, Remedy::kRealigned}) {
    for (DType dtype : {DType::kBF16, DType::kF16}) {
      for (Major a_major : {Major::kK, Major::kMN}) {
        for (Major b_major : {Major::kMN, Major::kK}) {
          const Ragged ragged = grouped ? ragged_axis_of(a_major) : Ragged::kNone;
          for (const Variant& variant : variants) {
            if (!offers(variant, remedy) || !is_compiled(variant.instance, ragged, b_major))
              continue;
            TileConfig tile = kDenseInstances[variant.instance];
            tile.ragged = ragged;
            kernels.push_back(dense_kernel(dtype, a_major, b_major, tile, variant.instance,
                                           variant.tile_n, variant.cluster, remedy));
          }
        }
      }
    }
    add_mixed_and_k_major_kernels(kernels, remedy, grouped);
  }
  return kernels;
}

std::vector<KernelSpec> list_kernels() {
  std::vector<KernelSpec> kernels = list_hopper_kernels(false);
  for (DType dtype : {DType::kBF16, DType::kF16}) kernels.push_back(direct_kernel(dtype));
  for (int instance = 0; instance < std::ssize(kThreadblockInstances); ++instance)
    add_threadblock_kernels(kernels, instance);
  kernels.push_back({
      .name = kReferenceKernel,
      .family = Family::kReference,
      .min_compute_capability = kTuring,
      .max_compute_capability = kEveryLaterGpu,
      .alignment_bytes = 1,
  });
  return kernels;
}

std::vector<KernelSpec> list_grouped_kernels() {
  std::vector<KernelSpec> kernels = list_hopper_kernels(true);
  for (int instance = 0; instance < std::ssize(kThreadblockInstances); ++instance) {
    if (kThreadblockInstances[instance].operation != WarpOperation::kWmma)
      kernels.push_back(threadblock_kernel(instance, 0, 0));
  }
  for (KernelSpec& kernel : kernels) {
    kernel.is_grouped = true;
    kernel.name.insert(kernel.name.rfind("_align"), "_grouped");
  }
  return kernels;
}

std::vector<KernelSpec> list_conv_kernels() {
  std::vector<KernelSpec> kernels;
  for (DType dtype : {DType::kBF16, DType::kF16}) {
    for (Major filter : {Major::kK, Major::kMN}) {
      for (const auto& [instance, tile_n] : kConvVariants) {
        const TileConfig& tile = kConvInstances[instance];
        kernels.push_back(
            dense_kernel(dtype, Major::kK, filter, tile, instance, tile_n, {},
                         tile.loader == Loader::kTma ? Remedy::kNone : Remedy::kRealigned));
      }
    }
  }
  return kernels;
}

}  // namespace

std::span<const KernelSpec> kernels_for(Kind kind) {
  static const std::vector<KernelSpec> kernels[] = {list_kernels(), list_grouped_kernels(),
                                                    list_conv_kernels()};
  return kernels[static_cast<int>(kind)];
}

}  // namespace jaxgemm
