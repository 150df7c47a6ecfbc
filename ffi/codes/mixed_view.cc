#include "codes/mixed_view.h"

namespace jaxgemm {
namespace {

CodeStorage storage_of(const Tensor& codes) {
  if (codes.packed) return CodeStorage::kPacked;
  return is_4_bit(codes.dtype) ? CodeStorage::kNibbles : CodeStorage::kBytes;
}

CodeKind kind_of(DType code) {
  if (is_integer_code(code)) return CodeKind::kInteger;
  return code == DType::kE2M1   ? CodeKind::kE2M1
         : code == DType::kE4M3 ? CodeKind::kE4M3
                                : CodeKind::kE5M2;
}

ScaleMath choose_math(const MixedView& mixed) {
  using enum DType;
  const Tensor &scale = mixed.view.tensors[kScale], &zero = mixed.view.tensors[kZero];
  const bool scales_codes = scale.present && !mixed.scales_the_sum;
  const bool to_bf16 = mixed.wide_type == kBF16;
  if (mixed.config.scaling == Scaling::kSums) return ScaleMath::kSums;
  if (!scales_codes && !zero.present) return ScaleMath::kNone;
  // fp8 reaches bf16 only by way of f32.
  if (to_bf16 && (mixed.code_type == kE4M3 || mixed.code_type == kE5M2)) return ScaleMath::kFloats;
  if (!mixed.subtracts_exactly()) return ScaleMath::kFloats;
  if (!scales_codes || scale.dtype == mixed.wide_type || (to_bf16 && scale.dtype == kE8M0)) {
    return ScaleMath::kPairs;
  }
  const bool is_int4 = mixed.code_type == kI4 || mixed.code_type == kU4;
  return to_bf16 && is_int4 ? ScaleMath::kTwoTerms : ScaleMath::kFloats;
}

}  // namespace

MixedView::MixedView(const MatrixView& view, const MixedConfig& config)
    : view(view),
      config(config),
      narrow(narrow_role(view.tensors).value()),
      wide(other_operand(narrow)),
      rows(view.free_axis(narrow)),
      columns(view.free_axis(wide)),
      k(view.k),
      code_type(view.tensors[narrow].dtype),
      wide_type(view.tensors[wide].dtype),
      scales_the_sum(view.scales_the_sum()),
      form{storage_of(view.tensors[narrow]), view.major(narrow) == Major::kK, kind_of(code_type),
           choose_math(*this), k.has_scales() && k.block % kLeastGranule != 0} {}

// bf16 holds the integers up to 256, and f16 those up to 2048.
bool MixedView::subtracts_exactly() const {
  using enum DType;
  const Tensor& zero = view.tensors[kZero];
  if (!zero.present) return true;
  if (zero.dtype != kI8 && zero.dtype != kU8) return false;
  const bool same_sign = (zero.dtype == kI8) == (code_type == kI8 || code_type == kI4);
  return wide_type == kF16 || same_sign || code_type == kU4;
}

}  // namespace jaxgemm
