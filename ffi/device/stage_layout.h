// A block's shared memory: the ring of stages, the epilogue's slots, any tables of block scales,
// and the barriers.
#pragma once

#include "problem/matrix_view.h"

namespace jaxgemm {

inline constexpr int kMaxStages = 16;
// Two barriers and a note for each stage, and one for each consumer warp's inbox.
inline constexpr int kBarrierBytes = 8 * (3 * kMaxStages + 2 * kGroupWarps);
// A realigned row spills into a ninth 16-byte piece, which waits beside the stage's panels.
inline constexpr int kSpillBytes = kPanel * kVectorBytes;

// The f32 sums of one warp in a column, as they travel within a cluster.
inline constexpr int kColumnSumBytes = kWarpRows * sizeof(float);

struct StageLayout {
  FastDivmod stages;
  uint32_t stage_bytes;
  // Within a stage, which starts with a. The extra is what realigned rows spill. In a mixed-input
  // kernel a is the codes, b the wide operand, and the extra the table of scales.
  uint32_t b_offset, extra_offset;
  // Rows of a TMA box. A K-major operand of few rows fetches no more than it has. wgmma then reads
  // what follows them, into rows or columns of the result that are not stored.
  uint32_t a_rows, b_rows;
  // When a cluster shares K, the ring later holds the slices of each block's own columns.
  uint32_t units_per_owner;
  uint32_t ring_bytes, shared_bytes;
  uint32_t table_bytes = 0;  // of a step's block scales, where each column has its own
};

// Whether b's block scales can differ within a panel.
inline bool scales_each_column(const MatrixView& view) {
  return view.n.stride[kBScale] != 0 && view.n.block % kPanel != 0;
}

}  // namespace jaxgemm
