#pragma once

#include "plan/kernel_spec.h"
#include "plan/tile_order.h"

namespace jaxgemm {

double reference_microseconds(const MatrixView& view, const Device& device);

double wgmma_microseconds(const KernelSpec& kernel, const TileOrder& order, const MatrixView& view,
                          const Device& device);

}  // namespace jaxgemm
