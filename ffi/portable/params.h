// What the host hands to each block of a threadblock kernel.
#pragma once

#include "codes/params.h"
#include "epilogue/epilogue.h"
#include "passes/split_f32.h"
#include "portable/instances.h"
#include "schedule/flat_k.h"
#include "schedule/walk.h"

namespace jaxgemm {

// a or b, unless it is narrow. Its lines are its rows in memory, along K or across it.
struct LineParams {
  Rows lines;
  int64_t twin_distance;
  int piece_bytes;  // of each load
  bool k_major;
};

struct CodeParams {
  BitRows lines;
  uint32_t rows;  // the length of its free axis
  TableParams table;
  FastDivmod coarse_block;
  ScaleBox scales, zeros;  // for a kernel that widens in registers
  uint8_t granule_shift;
  DType code_type;
  CodeForm form;
  int scale_piece_bytes;
  SumScale sum_scale;
};

struct ThreadblockParams {
  TileOrder order;
  ThreadblockMemory memory;
  OuterIndexer outer;  // the epilogue's counts the slices of K too, if they go to the workspace
  FlatK k;
  LineParams rows, columns;  // the operands that give a tile's rows and its columns
  EpilogueParams epilogue;
  CodeParams codes;
  TileFlags chosen;  // if it is given, the other tiles are left as they are
  Ragged ragged;
  GroupedOrder groups;
};

// One pass over K: the part of the problem that a block's loaders read.
struct Pass {
  OuterIndex outer;
  uint32_t output_batch;
  uint32_t row, column;
  uint32_t member;  // 1 for up
  Span k;
  uint32_t rows_end;  // of its group, in the result
};

}  // namespace jaxgemm
