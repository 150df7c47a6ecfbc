// Turns the planner's view of a problem into what kernels take.
#pragma once

#include "device/params.h"
#include "plan/plan.h"

namespace jaxgemm {

// For L2, of a or b.
uint64_t cache_policy(const Plan& plan, Role role);

OuterStrides outer_strides(const MatrixView& view, Role role, int unit = 1);
OuterIndexer make_indexer(const MatrixView& view);
// The tensor in `role`, with `inner` along its rows and `rows` across them.
Rows make_rows(const MatrixView& view, Role role, const Axis& inner, const Axis& rows);

EpilogueParams make_epilogue_params(const MatrixView& view);
GroupedOrder make_grouped_order(const Plan& plan, uintptr_t workspace);

// The bytes that TMA fetches of each row of a box, whose rows are `pitch` apart in shared memory.
int box_row_bytes(Major major, int64_t row_bytes, int pitch);

// These encode tensor maps, and throw CudaError.
TileEpilogueParams make_tile_epilogue_params(const MatrixView& view);
LoaderParams make_loader_params(const Plan& plan, const MatrixView& view);

}  // namespace jaxgemm
