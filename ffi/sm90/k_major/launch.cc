#include "sm90/k_major/family.h"
#include "sm90/k_major/params.h"

namespace jaxgemm {
namespace {

OperandScale make_scale(const MatrixView& view, Role operand) {
  const Role role = scale_of(operand);
  const Axis& free = view.free_axis(operand);
  const int bytes = bytes_of(view.tensors[role].dtype);
  return {view.tensors[role],
          free.stride[role] * bytes,
          view.k.stride[role] * bytes,
          outer_strides(view, role, bytes),
          FastDivmod(std::min(free.block, free.size)),
          static_cast<uint32_t>(free.size - 1)};
}

// An int32 result is finished before the epilogue, which must store its bits as they are.
void store_bits_only(EpilogueParams& params) {
  params.d_type = DType::kF32;
  params.linear_active = params.later_active = params.first_vector = params.first_matrix = 0;
  params.alpha = {};
  params.level = EpilogueLevel::kBare;
}

ScaleUse scale_use(const MatrixView& view) {
  if (!has_operand_scales(view.tensors)) return ScaleUse::kNone;
  if (!view.has_block_scales()) return ScaleUse::kOnTheSum;
  return scales_each_column(view) ? ScaleUse::kForEachColumn : ScaleUse::kForEachPanel;
}

}  // namespace

void KMajorKernel::launch(const Launch& launch) const {
  const MatrixView& view = launch.input;
  KMajorParams params{
      dense_params(launch),
      {TypePair::of(view.tensors[kA].dtype, view.tensors[kB].dtype),
       2 * static_cast<int>(view.major(kA)) + static_cast<int>(view.major(kB)), realigns(view, kA),
       scale_use(view)},
      {make_scale(view, kA), make_scale(view, kB),
       FastDivmod(ceil_div<int64_t>(std::min(view.k.block, view.k.size), view.step_k()))},
      tile.splits_f32() ? make_split_params(launch) : SplitParams{},
      EpilogueParams(launch.output)};
  if (params.asked.d_type == DType::kI32) store_bits_only(params.epilogue);
  start(launch, &params, tile.threads());
}

}  // namespace jaxgemm
