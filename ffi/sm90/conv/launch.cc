#include "sm90/conv/family.h"
#include "sm90/conv/params.h"

namespace jaxgemm {
namespace {

// Of the last piece, where a size is cut into panels.
int last_piece(int64_t size) { return (size - 1) % kPanel + 1; }

void map_operands(ConvParams& params, const KernelSpec& kernel, const MatrixView& view) {
  const Convolution& conv = view.convolution;
  const PixelBox y(conv.y), x(conv.x);
  params.lower_y = y.lower;
  params.lower_x = x.lower;
  ConvMaps& maps = params.maps;
  maps.short_depth = round_up(last_piece(view.k.size), kInstructionK);
  for (bool is_short : {false, true}) {
    const int depth = is_short ? maps.short_depth : kTileK;
    maps.input[is_short] =
        make_im2col_map(view.tensors[kA], view.k.size, conv, y, x, depth, kernel.tile_m);
    for (bool is_narrow : {false, true}) {
      const int width = is_narrow ? last_piece(view.n.size) : kPanel;
      const auto [rows, elements] =
          conv.contracts_last ? std::pair(width, depth) : std::pair(depth, width);
      make_tensor_maps({&maps.filter[is_short][is_narrow], 1}, view.tensors[kB], kB,
                       kernel.inner_axis(view, kB), kernel.row_axis(view, kB), view.outer_axes(),
                       rows, elements * bytes_of(kernel.dtype));
    }
  }
}

}  // namespace

void ConvKernel::launch(const Launch& launch) const {
  const Plan& plan = launch.plan;
  const MatrixView& view = launch.input;
  ConvParams params{};
  for (Role role : {kA, kB}) {
    const Axis& inner = inner_axis(view, role);
    OperandParams& operand = role == kA ? params.loader.a : params.loader.b;
    operand.rows = make_rows(view, role, inner, row_axis(view, role));
    operand.cache_policy = cache_policy(plan, role);
    params.piece_bytes[role] = alignment_class(view, role, inner);
  }
  params.epilogue = TileEpilogueParams(view);
  params.order = plan.order;
  params.stages = plan.stages;
  params.conv = view.convolution;
  params.tap_pitch = FastDivmod(tap_pitch(view));
  if (tile.loader == Loader::kTma) map_operands(params, *this, view);
  start(launch, &params, tile.threads());
}

}  // namespace jaxgemm
