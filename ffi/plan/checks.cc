#include "plan/checks.h"

namespace jaxgemm {
namespace {

bool takes_type(const Checks& check, Role role) {
  const auto& [kernel, view, why_not] = check;
  const DType given = view.tensors[role].dtype;
  return check.require(kernel.takes(given), "needs ",
                       is_fp8(kernel.dtype) ? "fp8" : short_name(kernel.dtype), ", but ",
                       view.name(role), " is ", short_name(given));
}

bool takes_encoding(const Checks& check, const MixedView& mixed) {
  const auto& [kernel, view, why_not] = check;
  const auto is_plain = [](const Axis& axis) { return !axis.packed && axis.block == 1; };
  const bool packs_rows =
      kernel.row_axis(view, mixed.narrow).packed || kernel.row_axis(view, mixed.narrow).size == 1;
  return check.require(view.outer_k.empty(), "takes 1 contracted axis, but there are ",
                       view.outer_k.size() + 1) &&
         check.require(std::ranges::all_of(view.batch, is_plain),
                       "takes no packing or blocks along a batch axis") &&
         check.require(mixed.form.storage != CodeStorage::kPacked || packs_rows,
                       "needs codes that are packed along K or their free axis") &&
         check.require(!view.tensors[kZero].present || is_integer_code(mixed.code_type),
                       "takes no zero point for ", short_name(mixed.code_type), " codes") &&
         check.require(mixed.granule(kLeastGranule) == kLeastGranule,
                       "needs blocks of a multiple of ", kLeastGranule, " along K or ",
                       view.name(mixed.rows), ", but they are ", mixed.k.block, " and ",
                       mixed.rows.block);
}

bool takes_scaling(const Checks& check, const MixedView& mixed) {
  const auto& [kernel, view, why_not] = check;
  if (mixed.config.scaling == Scaling::kWeights) return true;
  const int run = mixed.config.batch_steps() * kTileK;
  return check.require(!mixed.form.table_along_k && mixed.granule(run) == run,
                       "needs groups of a multiple of ", run, " along K") &&
         check.require(!mixed.config.reads_own_scales() ||
                           std::max(view.span_bytes(kScale), view.span_bytes(kZero)) <= UINT32_MAX,
                       "takes up to 4 GiB of scales") &&
         check.require(!mixed.stages(kScale) || view.tensors[kScale].dtype != DType::kE8M0,
                       "takes no e8m0 scales along K") &&
         check.require(
             !mixed.config.reads_own_scales() || mixed.has_common_form(),
             "needs int8, uint8 or e4m3 codes, or 4-bit integers that are packed along K") &&
         check.require(mixed.subtracts_exactly(), "needs 8-bit zero points with the codes' sign");
}

bool takes_storage(const Checks& check, const CodeForm& form) {
  const auto& [kernel, view, why_not] = check;
  if (kernel.codes != Codes::kBytes) {
    return check.require(form.storage == CodeStorage::kPacked && !form.k_major,
                         "needs 4-bit codes that are packed along K");
  }
  const bool is_plain_e4m3 = form.kind == CodeKind::kE4M3 && form.math == ScaleMath::kNone;
  return check.require(
      form.storage == CodeStorage::kBytes && (form.kind == CodeKind::kInteger || is_plain_e4m3),
      "needs 8-bit integer codes, or e4m3 with no scale along K");
}

bool takes_widening(const Checks& check, const MixedView& mixed) {
  const auto& [kernel, view, why_not] = check;
  if (mixed.config.widening == Widening::kAny) return true;
  constexpr int kSliceUnit = kMixedSliceSteps * kTileK;
  const CodeForm& form = mixed.form;
  const int64_t block = mixed.k.has_scales() ? mixed.k.block : kSliceUnit;
  const bool has_e8m0 = mixed.stages(kScale) && view.tensors[kScale].dtype == DType::kE8M0;
  // Past the end of K a code of 0 meets the last zero and scale, and might overflow.
  const bool overhangs = form.math != ScaleMath::kSums && mixed.stages(kScale) &&
                         mixed.stages(kZero) && mixed.k.size % block != 0;
  return takes_storage(check, form) &&
         check.require(!form.table_along_k && (block % kSliceUnit == 0 || kSliceUnit % block == 0),
                       "needs groups of 32, 64, 128 or a multiple of ", kSliceUnit, " along K") &&
         check.require(form.math != ScaleMath::kFloats,
                       "takes no scale or zero point that needs f32 arithmetic") &&
         check.require(has_e8m0 == (form.kind == CodeKind::kE2M1),
                       "takes e8m0 scales with e2m1 codes, and neither without the other") &&
         check.require(!has_e8m0 || block == kLeastGranule,
                       "takes e8m0 scales for groups of 32 only") &&
         check.require(!overhangs, "takes no zero points with a short last group");
}

bool takes_precision(const Checks& check) {
  const auto& [kernel, view, why_not] = check;
  using enum Precision;
  // Block scales need each step's own sum, which leaves no long one to keep short.
  const Precision asked = view.has_block_scales() ? kFull : view.precision;
  if (kernel.precision == asked || (kernel.precision == kFull && asked == kTf32)) return true;
  constexpr const char* kReasons[] = {
      "", "rounds to tf32, but full precision is asked for",
      "sums in f16, which only precision='F16_F16_F16' asks for",
      "keeps a short accumulator, which only precision='ANY_F8_ANY_F8_F32_FAST_ACCUM' asks for"};
  return check.require(false,
                       kernel.precision != kFull ? kReasons[static_cast<int>(kernel.precision)]
                       : asked == kF16 ? "sums in f32, but f16 is asked for"
                                       : "sums in f32, but the short accumulator is asked for");
}

bool takes_gate(const Checks& check) {
  const auto& [kernel, view, why_not] = check;
  if (!view.gated || !kernel.has_gate_beside_up) return true;
  return check.require(kernel.tile_n % (2 * kPanel) == 0,
                       "a gated product needs a tile whose width is a multiple of ", 2 * kPanel);
}

bool takes_grouping(const Checks& check) {
  const auto& [kernel, view, why_not] = check;
  const bool has_ragged_rows = view.grouping.ragged == Ragged::kRows;
  // With fewer rows each, a copy costs more than it saves, and some groups' weights go unread.
  const bool are_all_busy =
      view.grouping.segment_rows >= int64_t{kPanel} * view.grouping.all_groups;
  return check.require(kernel.takes(view.grouping.ragged), "takes ",
                       has_ragged_rows ? "no ragged rows" : "no ragged K") &&
         check.require(
             !has_ragged_rows || kernel.takes_codes() || are_all_busy || !kernel.pads(view, kB),
             "would copy the weights of every group, for a few rows each");
}

int64_t count_tiles(const KernelSpec& kernel, const MatrixView& view) {
  const Role rows = kernel.row_operand(view);
  const auto along = [&](Role role) {
    return ceil_div<int64_t>(view.free_axis(role).size,
                             role == rows ? kernel.tile_m : kernel.tile_columns(view));
  };
  if (view.grouping.ragged != Ragged::kRows) return extent(view.batch) * along(kA) * along(kB);
  return view.grouping.most_strips(kernel.strip_rows()) * along(kB);
}

}  // namespace

bool Checks::types() const { return takes_type(*this, kA) && takes_type(*this, kB); }

bool Checks::codes(const MixedConfig& config) const {
  if (!require(narrow_role(view.tensors).has_value(), "needs a narrow operand")) return false;
  const MixedView mixed(view, config);
  return takes_type(*this, mixed.wide) && takes_encoding(*this, mixed) &&
         takes_scaling(*this, mixed) && takes_widening(*this, mixed);
}

bool Checks::scale_lines(const MixedView& mixed, Role role) const {
  if (!mixed.stages(role)) return true;
  return require(mixed.rows.block == 1 && mixed.rows.stride[role] == 1, "needs a ", view.name(role),
                 " for each of ", view.name(mixed.rows), ", with unit stride") &&
         require(!mixed.k.has_scales() || mixed.k.stride[role] != 0, view.name(role),
                 " is broadcast along K");
}

bool Checks::form() const {
  return takes_precision(*this) && takes_gate(*this) && takes_grouping(*this) && sizes();
}

bool Checks::sizes() const {
  const int64_t tiles = count_tiles(kernel, view);
  const size_t outer_axes = view.batch.size() + view.outer_k.size() + view.is_stacked();
  // Halved to leave room for clusters that overhang and for the last wave's pieces.
  const int64_t most_tiles = kMaxDimension / 2 / kernel.cluster.size();
  return require(tiles > 0, "the result is empty") && require(view.steps() > 0, "K is 0") &&
         require(outer_axes <= kOuterAxes, "takes ", kOuterAxes,
                 " axes beside M, N and K, but there are ", outer_axes) &&
         require(view.outer_k.size() <= 1, "takes 2 contracted axes, but there are ",
                 view.outer_k.size() + 1) &&
         require(view.outer_k.empty() || !view.is_stacked(),
                 "takes a stack with 1 contracted axis only") &&
         require(tiles <= most_tiles && view.steps() <= kMaxDimension, "too many tiles");
}

bool Checks::strides(Role role, const Axis& inner, const Axis& rows) const {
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

bool Checks::aligned(Role role, const Axis& inner) const {
  return alignment_class(view, role, inner) == kVectorBytes ||
         require(false, why_not ? describe_misalignment(view, role, inner) : "");
}

bool Checks::operand_alignment() const {
  return std::ranges::all_of(std::array{kA, kB}, [&](Role role) {
    const Axis& inner = kernel.inner_axis(view, role);
    const bool takes_any = kernel.alignment_bytes < kVectorBytes &&
                           alignment_class(view, role, inner) >= bytes_of(view.tensors[role].dtype);
    return takes_any ||
           (aligned(role, inner) && require(!kernel.needs_remedy(view, role),
                                            "needs unit stride along K in ", view.name(role)));
  });
}

}  // namespace jaxgemm
