#include "sm90/conv/family.h"

#include "core/entry_points.h"
#include "plan/planner.h"
#include "schedule/flat_k.h"
#include "sm90/conv/instances.h"

namespace jaxgemm {
namespace {

struct ConvVariant {
  int instance, tile_n;
};

inline constexpr ConvVariant kConvVariants[] = {{0, 256}, {1, 128}, {1, 192}, {2, 64},
                                                {3, 64},  {3, 128}, {4, 128}};

// The limits of TMA's im2col mode, with two spatial axes.
bool takes_pixel_box(const Checks& check, const PhasedAxis& axis) {
  const PixelBox box(axis);
  return check.require(axis.input_step <= 8, "takes strides of up to 8") &&
         check.require(std::min(box.lower, box.upper) >= -128 &&
                           std::max(box.lower, box.upper) <= 127 && box.most_offset <= 255,
                       "takes windows that reach up to 127 past an edge, and span up to 256");
}

}  // namespace

Kernels conv_family(Kind kind) {
  if (kind != Kind::kConvolution) return {};
  Kernels kernels;
  for (DType dtype : {DType::kBF16, DType::kF16}) {
    for (Major filter : {Major::kK, Major::kMN}) {
      for (const auto& [instance, tile_n] : kConvVariants) {
        const TileConfig& tile = kConvInstances[instance];
        kernels.push_back(std::make_unique<ConvKernel>(
            KernelSpec{.instance = instance,
                       .entry = entry_point({"conv", instance, dtype, Major::kK, filter}),
                       .dtype = dtype,
                       .tile_n = tile_n,
                       .depth = tile.depth(),
                       .layout = {{Major::kK, filter}},
                       .remedy = tile.loader == Loader::kTma ? Remedy::kNone : Remedy::kRealigned},
            tile, short_name(dtype),
            schedule_tag(tile) + (filter == Major::kK ? "_dgrad" : "_fprop")));
      }
    }
  }
  return kernels;
}

bool ConvKernel::accepts(const Checks& check) const {
  const MatrixView& view = check.view;
  const Convolution& conv = view.convolution;
  const double image_bytes = 2.0 * conv.y.inputs * conv.x.inputs * view.k.size;
  const auto suits_tma = [&] {
    return check.aligned(kA, view.k) && check.aligned(kB, inner_axis(view, kB)) &&
           takes_pixel_box(check, conv.y) && takes_pixel_box(check, conv.x) &&
           check.operand_strides(kB) &&
           check.require(image_bytes <= kMaxTmaStrideBytes, "takes images of up to 2^40 bytes");
  };
  return check.types() &&
         check.require((major(view, kB) == Major::kK) == conv.contracts_last, "needs a filter of ",
                       conv.contracts_last ? "[R, S, C, O]" : "[R, S, O, C]") &&
         check.require(extent(view.outer_k) * tap_pitch(view) <= FlatK::kLongest,
                       "too many taps") &&
         (tile.loader != Loader::kTma || suits_tma()) && check.sizes();
}

// It is priced as a dense batch of its phases, each with the mean count of taps.
std::vector<Plan> ConvKernel::candidates(const MatrixView& view, const Device& device,
                                         const Limits&, std::string* why_not) const {
  const Convolution& conv = view.convolution;
  const double taps = 1.0 * extent(view.outer_k) / (conv.y.tap_step * conv.x.tap_step);
  const double steps = taps * tap_pitch(view) / kTileK;
  MatrixView typical = view;
  typical.convolution = {};
  typical.outer_k.front().size = std::max(1.0, std::round(steps / view.inner_steps()));
  typical.batch.front().stride[kB] = view.n.size * view.k.size * typical.outer_k.front().size;
  typical.batch.front().stride[kD] = view.m.size * view.n.size;
  std::vector<Plan> plans = unsplit_plans(typical, device, why_not);
  // Each tap reads the input again.
  for (Plan& plan : plans) plan.evicts_first[kA] = false;
  return plans;
}

std::string ConvKernel::describe(const Explanation& explanation) const {
  const Convolution& conv = explanation.view.convolution;
  const auto by_tma = std::ranges::find_if(explanation.verdicts, [&](const Verdict& verdict) {
    const KernelSpec& other = *verdict.kernel;
    return other.remedy == Remedy::kNone && other.dtype == dtype && other.layout == layout;
  });
  const bool must_gather = by_tma != explanation.verdicts.end() && !by_tma->plan.kernel;
  return text(
      conv.phases() > 1 ? text("; its ", conv.phases(), " phases skip the inserted zeros") : "",
      must_gather
          ? "; it gathers its operands, since a kernel that uses TMA cannot run: " + by_tma->why_not
          : "");
}

}  // namespace jaxgemm
