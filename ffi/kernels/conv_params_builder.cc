#include "kernels/conv_params_builder.h"

#include "kernels/params_builder.h"
#include "plan/alignment.h"
#include "runtime/tensor_map.h"

namespace jaxgemm {

ConvParams make_conv_params(const Plan& plan, const MatrixView& view) {
  const KernelSpec& kernel = *plan.kernel;
  const Convolution& conv = view.convolution;
  ConvParams params{};
  params.loader.a.rows = make_rows(view, kA, view.k, view.m);
  params.loader.b = make_operand(plan, view, kB, kPanel);
  params.epilogue = make_tile_epilogue_params(view);
  params.order = plan.order;
  params.stages = plan.stages;
  params.conv = conv;
  params.tap_pitch = FastDivmod(kernel.tap_pitch(view));
  for (Role role : {kA, kB})
    params.piece_bytes[role] = alignment_class(view, role, kernel.inner_axis(view, role));
  if (kernel.tile.loader == Loader::kTma) {
    const PixelBox y(conv.y), x(conv.x);
    params.lower_y = y.lower;
    params.lower_x = x.lower;
    params.loader.a.maps[0] =
        make_im2col_map(view.tensors[kA], view.k.size, conv, y, x, kernel.tile.m);
  }
  return params;
}

}  // namespace jaxgemm
