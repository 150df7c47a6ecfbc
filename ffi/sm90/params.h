// What the host hands to each block of a Hopper kernel.
#pragma once

#include "device/stage_layout.h"
#include "epilogue/tile_params.h"
#include "schedule/walk.h"

namespace jaxgemm {

// The tensor map of a ragged operand has this many rows, and a group's are placed as the last of
// them. So TMA gives zeros past the group's end, and never a neighbour's NaN. Two outer coordinates
// move the address back: this constant, along a stride of 2^34 bytes less a row, and the group's
// end, along a stride of a row. What is left over is 2^64, which wraps to nothing.
inline constexpr uint32_t kMappedRows = kMostRaggedRows;
inline constexpr int64_t kWrappingStrideBytes = int64_t{1} << 34;

struct OperandParams {
  CUtensorMap maps[2];              // of it and its twin, unless it is realigned
  uint32_t outer_mask[kOuterAxes];  // 0 where it is broadcast, else all ones
  uint32_t box_bytes;               // 0 if it is realigned
  uint64_t cache_policy;
  Rows rows;
  int64_t twin_distance;
  int64_t span_bytes;
  bool is_k_major;

  JAXGEMM_HOST_DEVICE bool is_realigned() const { return box_bytes == 0; }
};

struct LoaderParams {
  OperandParams a, b;
  OuterIndexer outer;
  FastDivmod inner_steps;  // along the main contracted axis
  bool gated;
};

class ChunkWriter;

struct DenseParams {
  using Writer = ChunkWriter;

  LoaderParams loader;
  TileEpilogueParams epilogue;
  TileOrder order;
  StageLayout stages;
  GroupedOrder groups;
};

// The bytes that TMA fetches of each row of a box, whose rows are `pitch` apart in shared memory.
int box_row_bytes(Major major, int64_t row_bytes, int pitch);

}  // namespace jaxgemm
