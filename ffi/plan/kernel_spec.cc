#include "plan/kernel_spec.h"

#include <algorithm>

#include "codes/mixed_view.h"
#include "core/text.h"
#include "passes/split_f32.h"
#include "portable/flat_k.h"
#include "problem/alignment.h"

namespace jaxgemm {
namespace {

constexpr int64_t kMaxTmaStrideBytes = (int64_t{1} << 40) - 1;

// Handlers want no reasons, so a message is built only on request.
struct Checks {
  const KernelSpec& kernel;
  const MatrixView& view;
  std::string* why_not;

  template <class... Parts>
  bool require(bool holds, const Parts&... otherwise) const {
    if (!holds && why_not) *why_not = text(otherwise...);
    return holds;
  }

  bool architecture(const Device& device) const {
    return require(runs_on(kernel, device), "needs sm_", kernel.min_compute_capability,
                   ", but the ", device.name, " is sm_", device.compute_capability);
  }

  bool type(Role role) const {
    const DType given = view.tensors[role].dtype;
    return require(kernel.takes(given), "needs ",
                   is_fp8(kernel.dtype) ? "fp8" : short_name(kernel.dtype), ", but ",
                   view.name(role), " is ", short_name(given));
  }

  bool strides(Role role, const Axis& inner, const Axis& rows) const {
    int64_t longest = rows.stride[role];
    for (const Axis& axis : view.outer_axes()) longest = std::max(longest, axis.stride[role]);
    return require(inner.size == 1 || inner.stride[role] == 1, "needs unit stride along ",
                   view.name(inner), " in ", view.name(role), ", whose stride there is ",
                   inner.stride[role]) &&
           require(rows.size == 1 || rows.stride[role] != 0, view.name(role),
                   " is broadcast along K") &&
           require(longest <= kMaxTmaStrideBytes / bytes_of(view.tensors[role].dtype),
                   view.name(role), " has a stride past the limit of 2^40 bytes");
  }

  bool operand_strides(Role role) const {
    return strides(role, kernel.inner_axis(view, role), kernel.row_axis(view, role));
  }

  // It could read any strides, but a large operand without a unit one is better transposed first.
  bool direct_strides(Role role) const {
    const Axis& free = view.free_axis(role);
    const bool k_major = view.major(role) == Major::kK;
    return (k_major ? strides(role, view.k, free) : strides(role, free, view.k)) &&
           require(view.k.stride[role] <= kMaxDimension, view.name(role),
                   " has a stride along K past 2^31");
  }

  bool aligned(Role role, const Axis& inner) const {
    // A threadblock kernel falls back on narrower loads.
    if (kernel.is_threadblock() || alignment_class(view, role, inner) == kVectorBytes) return true;
    return require(false, why_not ? describe_misalignment(view, role, inner) : "");
  }

  bool alignment(Role role) const {
    const Axis& inner = kernel.inner_axis(view, role);
    if (kernel.is_threadblock()) {
      const int given = alignment_class(view, role, inner);
      return require(given >= kernel.load_bytes[role], "loads ", kernel.load_bytes[role],
                     " bytes at a time, but ", view.name(role), " is aligned to ", given);
    }
    const bool takes_any = kernel.alignment_bytes < kVectorBytes &&
                           alignment_class(view, role, inner) >= bytes_of(view.tensors[role].dtype);
    return takes_any ||
           (aligned(role, inner) && require(!kernel.needs_remedy(view, role),
                                            "needs unit stride along K in ", view.name(role)));
  }

  bool encoding(const MixedView& mixed) const {
    const auto is_plain = [](const Axis& axis) { return !axis.packed && axis.block == 1; };
    const bool packs_rows =
        kernel.row_axis(view, mixed.narrow).packed || kernel.row_axis(view, mixed.narrow).size == 1;
    return require(view.outer_k.empty(), "takes 1 contracted axis, but there are ",
                   view.outer_k.size() + 1) &&
           require(std::ranges::all_of(view.batch, is_plain),
                   "takes no packing or blocks along a batch axis") &&
           require(mixed.form.storage != CodeStorage::kPacked || packs_rows,
                   "needs codes that are packed along K or their free axis") &&
           require(!view.tensors[kZero].present || is_integer_code(mixed.code_type),
                   "takes no zero point for ", short_name(mixed.code_type), " codes") &&
           require(mixed.granule(kLeastGranule) == kLeastGranule, "needs blocks of a multiple of ",
                   kLeastGranule, " along K or ", view.name(mixed.rows), ", but they are ",
                   mixed.k.block, " and ", mixed.rows.block);
  }

  // Whether TMA can fetch the scales or the zeros, as lines along the tile's rows.
  bool scale_box(const MixedView& mixed, Role role) const {
    if (!mixed.stages(role)) return true;
    return require(mixed.rows.block == 1 && mixed.rows.stride[role] == 1, "needs a ",
                   view.name(role), " for each of ", view.name(mixed.rows), ", with unit stride") &&
           require(!mixed.k.has_scales() || mixed.k.stride[role] != 0, view.name(role),
                   " is broadcast along K") &&
           aligned(role, mixed.rows);
  }

  bool scaling(const MixedView& mixed) const {
    if (kernel.mixed.scaling == Scaling::kWeights) return true;
    const int run = kernel.mixed.batch_steps() * kTileK;
    return require(!mixed.form.table_along_k && mixed.granule(run) == run,
                   "needs groups of a multiple of ", run, " along K") &&
           require(!kernel.mixed.reads_own_scales() ||
                       std::max(view.span_bytes(kScale), view.span_bytes(kZero)) <= UINT32_MAX,
                   "takes up to 4 GiB of scales") &&
           require(!mixed.stages(kScale) || view.tensors[kScale].dtype != DType::kE8M0,
                   "takes no e8m0 scales along K") &&
           require(!kernel.mixed.reads_own_scales() || mixed.has_common_form(),
                   "needs int8, uint8 or e4m3 codes, or 4-bit integers that are packed along K") &&
           require(mixed.subtracts_exactly(), "needs 8-bit zero points with the codes' sign");
  }

  bool storage(const CodeForm& form) const {
    if (kernel.threadblock.codes != Codes::kBytes) {
      return require(form.storage == CodeStorage::kPacked && !form.k_major,
                     "needs 4-bit codes that are packed along K");
    }
    const bool is_plain_e4m3 = form.kind == CodeKind::kE4M3 && form.math == ScaleMath::kNone;
    return require(
        form.storage == CodeStorage::kBytes && (form.kind == CodeKind::kInteger || is_plain_e4m3),
        "needs 8-bit integer codes, or e4m3 with no scale along K");
  }

  bool widening(const MixedView& mixed) const {
    if (kernel.mixed.widening == Widening::kAny) return true;
    constexpr int kSliceUnit = kMixedSliceSteps * kTileK;
    const CodeForm& form = mixed.form;
    const int64_t block = mixed.k.has_scales() ? mixed.k.block : kSliceUnit;
    const bool has_e8m0 = mixed.stages(kScale) && view.tensors[kScale].dtype == DType::kE8M0;
    // Past the end of K a code of 0 meets the last zero and scale, and might overflow.
    const bool overhangs = form.math != ScaleMath::kSums && mixed.stages(kScale) &&
                           mixed.stages(kZero) && mixed.k.size % block != 0;
    return storage(form) &&
           require(!form.table_along_k && (block % kSliceUnit == 0 || kSliceUnit % block == 0),
                   "needs groups of 32, 64, 128 or a multiple of ", kSliceUnit, " along K") &&
           require(form.math != ScaleMath::kFloats,
                   "takes no scale or zero point that needs f32 arithmetic") &&
           require(has_e8m0 == (form.kind == CodeKind::kE2M1),
                   "takes e8m0 scales with e2m1 codes, and neither without the other") &&
           require(!has_e8m0 || block == kLeastGranule,
                   "takes e8m0 scales for groups of 32 only") &&
           require(!overhangs, "takes no zero points with a short last group") &&
           require(!kernel.is_threadblock() || view.major(mixed.wide) == Major::kK,
                   "needs unit stride along K in ", view.name(mixed.wide)) &&
           require(
               !kernel.is_threadblock() || mixed.table_bytes() <= kernel.threads() * kVectorBytes,
               "takes no zero points beside f32 scales for groups of 32") &&
           aligned(mixed.narrow, mixed.rows) && scale_box(mixed, kScale) && scale_box(mixed, kZero);
  }

  bool operand_scales() const {
    if (!has_operand_scales(view.tensors)) return true;
    const auto has_blocks = [](const Axis& axis) { return axis.block > 1; };
    if (!require(kernel.tile.wants_k_major(), "takes no scales on two 8-bit operands") ||
        !require(std::ranges::none_of(view.batch, has_blocks),
                 "takes no blocks along a batch axis"))
      return false;
    if (!view.has_block_scales()) return true;
    const auto is_f32 = [&](Role role) { return view.tensors[role].dtype == DType::kF32; };
    return require(kernel.tile.arithmetic == Arithmetic::kFp8,
                   "takes no scales that vary along K") &&
           require(view.outer_k.empty(), "takes scales along 1 contracted axis only") &&
           require(view.k.block % view.step_k() == 0, "needs blocks of a multiple of ",
                   view.step_k(), " along K, but they are ", view.k.block) &&
           require(is_f32(kAScale) && is_f32(kBScale),
                   "needs f32 scales where one varies along K") &&
           require(std::max(view.span_bytes(kAScale), view.span_bytes(kBScale)) <= UINT32_MAX,
                   "takes up to 4 GiB of block scales");
  }

  bool splitting() const {
    if (!kernel.tile.splits_f32()) return true;
    // A line's note counts each of its values once.
    const auto is_in_both = [](const Axis& axis) { return axis.stride[kA] && axis.stride[kB]; };
    return require(!view.gated, "takes no gated product") &&
           require(std::ranges::all_of(view.outer_k, is_in_both),
                   "takes no operand that is broadcast along a contracted axis") &&
           require(view.k.size * extent(view.outer_k) >= 2 * kLeastSplitTerms,
                   "is less accurate than FMA for a K below ", 2 * kLeastSplitTerms) &&
           require(FlatK::length(view, view.step_k()) <= FlatK::kLongest, "takes a K of up to ",
                   FlatK::kLongest);
  }

  bool types() const {
    if (!kernel.takes_codes()) return type(kA) && type(kB) && operand_scales() && splitting();
    if (!require(narrow_role(view.tensors).has_value(), "needs a narrow operand")) return false;
    const MixedView mixed(view, kernel.mixed);
    return type(mixed.wide) && encoding(mixed) && scaling(mixed) && widening(mixed);
  }

  bool precision() const {
    using enum Precision;
    // Block scales need each step's own sum, which leaves no long one to keep short.
    const Precision asked = view.has_block_scales() ? kFull : view.precision;
    if (kernel.precision == asked || (kernel.precision == kFull && asked == kTf32)) return true;
    constexpr const char* kReasons[] = {
        "", "rounds to tf32, but full precision is asked for",
        "sums in f16, which only precision='F16_F16_F16' asks for",
        "keeps a short accumulator, which only precision='ANY_F8_ANY_F8_F32_FAST_ACCUM' asks for"};
    return require(false, kernel.precision != kFull ? kReasons[static_cast<int>(kernel.precision)]
                          : asked == kF16 ? "sums in f32, but f16 is asked for"
                                          : "sums in f32, but the short accumulator is asked for");
  }

  bool gating() const {
    if (!view.gated || kernel.family == Family::kMixed || kernel.is_threadblock()) return true;
    return require(kernel.tile_n % (2 * kPanel) == 0,
                   "a gated product needs a tile whose width is a multiple of ", 2 * kPanel);
  }

  bool grouping() const {
    const bool has_ragged_rows = view.grouping.ragged == Ragged::kRows;
    return require(kernel.takes(view.grouping.ragged), "takes ",
                   has_ragged_rows ? "no ragged rows" : "no ragged K") &&
           require(!has_ragged_rows || kernel.takes_codes() || !kernel.pads(view, kB),
                   "would copy the weights of every group");
  }

  // The limits of TMA's im2col mode, with two spatial axes.
  bool pixel_box(const PhasedAxis& axis) const {
    const PixelBox box(axis);
    return require(axis.input_step <= 8, "takes strides of up to 8") &&
           require(std::min(box.lower, box.upper) >= -128 &&
                       std::max(box.lower, box.upper) <= 127 && box.most_offset <= 255,
                   "takes windows that reach up to 127 past an edge, and span up to 256");
  }

  bool convolution() const {
    const Convolution& conv = view.convolution;
    const double image_bytes = 2.0 * conv.y.inputs * conv.x.inputs * view.k.size;
    return require((kernel.b_major == Major::kK) == conv.contracts_last, "needs a filter of ",
                   conv.contracts_last ? "[R, S, C, O]" : "[R, S, O, C]") &&
           require(extent(view.outer_k) * kernel.tap_pitch(view) <= FlatK::kLongest,
                   "too many taps") &&
           (kernel.tile.loader != Loader::kTma ||
            (aligned(kA, view.k) && aligned(kB, kernel.inner_axis(view, kB)) && pixel_box(conv.y) &&
             pixel_box(conv.x) && operand_strides(kB) &&
             require(image_bytes <= kMaxTmaStrideBytes, "takes images of up to 2^40 bytes")));
  }

  int64_t tiles() const {
    const Role rows = kernel.row_operand(view);
    const auto along = [&](Role role) {
      return ceil_div<int64_t>(view.free_axis(role).size,
                               role == rows ? kernel.tile.m : kernel.tile_columns(view));
    };
    if (view.grouping.ragged != Ragged::kRows) return extent(view.batch) * along(kA) * along(kB);
    return view.grouping.most_strips(kernel.strip_rows()) * along(kB);
  }

  bool sizes() const {
    const size_t outer_axes = view.batch.size() + view.outer_k.size() + view.is_stacked();
    // Halved to leave room for clusters that overhang and for the last wave's pieces.
    const int64_t most_tiles = kMaxDimension / 2 / kernel.cluster.size();
    return require(tiles() > 0, "the result is empty") && require(view.steps() > 0, "K is 0") &&
           require(outer_axes <= kOuterAxes, "takes ", kOuterAxes,
                   " axes beside M, N and K, but there are ", outer_axes) &&
           require(view.outer_k.size() <= 1, "takes 2 contracted axes, but there are ",
                   view.outer_k.size() + 1) &&
           require(view.outer_k.empty() || !view.is_stacked(),
                   "takes a stack with 1 contracted axis only") &&
           require(tiles() <= most_tiles && view.steps() <= kMaxDimension, "too many tiles") &&
           require(
               !kernel.is_threadblock() || FlatK::length(view, kernel.depth()) <= FlatK::kLongest,
               "takes a K of up to ", FlatK::kLongest);
  }
};

}  // namespace

bool KernelSpec::finds_aligned(const MatrixView& view, Role role) const {
  return alignment_class(view, role, inner_axis(view, role)) == kVectorBytes;
}

bool KernelSpec::needs_remedy(const MatrixView& view, Role role) const {
  const bool needs_k_major =
      tile.wants_k_major() && !tile.transposes_panels() && !(tile.swaps_operands && role == kB);
  return !finds_aligned(view, role) || tile.splits_f32() ||
         (needs_k_major && view.major(role) != Major::kK);
}

std::string_view family_name(const KernelSpec& kernel) {
  constexpr std::string_view kFamilies[] = {"simt", "mma", "wgmma", "wgmma"};
  constexpr std::string_view kOperations[] = {"mma", "wmma", "simt", "dp4a"};
  return kernel.is_threadblock() ? kOperations[static_cast<int>(kernel.threadblock.operation)]
                                 : kFamilies[static_cast<int>(kernel.family)];
}

std::string layout_name(Major a_major, Major b_major) {
  return {a_major == Major::kK ? 'k' : 'm', b_major == Major::kK ? 'k' : 'n'};
}

bool can_implement(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                   std::string* why_not) {
  const Checks check{kernel, view, why_not};
  if (!check.architecture(device)) return false;
  if (kernel.family == Family::kReference) return true;
  if (view.convolves()) return check.types() && check.convolution() && check.sizes();
  if (!check.types() || !check.precision() || !check.gating() || !check.grouping() ||
      !check.sizes())
    return false;
  const bool operands_fit = kernel.family == Family::kDirect
                                ? check.direct_strides(kA) && check.direct_strides(kB)
                                : check.operand_strides(kA) && check.operand_strides(kB);
  return operands_fit && check.strides(kD, view.n, view.m) && check.alignment(kA) &&
         check.alignment(kB);
}

}  // namespace jaxgemm
