// Notes and splits small f32 operands of any layout and alignment in one launch, and clears the
// flags. A block holds a few whole lines in registers, so it needs nothing of any other.
#include <bit>

#include "device/thread_index.cuh"
#include "passes/passes.h"
#include "passes/terms.cuh"
#include "ptx/control.cuh"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

// An octet of threads takes steps of one line.
constexpr int kOctets = 32, kThreads = kOctets * kRowPieces, kMostTurns = 8;
constexpr int kPieceValues = kVectorBytes / sizeof(float), kStepK = kRowPieces * kPieceValues;
constexpr int kLeastLines = kWarpThreads / kRowPieces, kMostOctets = kOctets / kLeastLines;
static_assert(kLongestShortLine == kMostOctets * kMostTurns * kStepK);

struct ShortOperand {
  Rows from, to;  // of lines
  int64_t k_stride;
  LineNotes notes;
  FastDivmod matrix_blocks;
  OuterIndexer outer;
};

struct ShortSplittingParams {
  uint32_t start_of_b;  // the first block that works on it
  uint32_t k, sharers;  // the octets of a line
  FastDivmod lines;     // of a block
  uint32_t* flags;
  uint32_t flag_count;
  ShortOperand operands[2];
};

__global__ void __launch_bounds__(kThreads)
    split_short_lines(const __grid_constant__ ShortSplittingParams params) {
  __shared__ LineNote notes[kOctets];
  const bool is_b = blockIdx.x >= params.start_of_b;
  const ShortOperand operand = params.operands[is_b];
  const auto [matrix, in_matrix] = operand.matrix_blocks(blockIdx.x - is_b * params.start_of_b);
  const auto [sharer, own_line] = params.lines(threadIdx.x / kRowPieces);
  const uint32_t line = in_matrix * params.lines.divisor() + own_line,
                 index = threadIdx.x % kRowPieces;
  const bool has_line = line < operand.to.count;
  LineNote& note = notes[own_line];
  if (threadIdx.x < kOctets) notes[threadIdx.x] = {};
  __syncthreads();
  ptx::let_next_kernel_start();
  ptx::wait_for_previous_kernel();

  const OuterIndex outer = operand.outer.likely_first(matrix);
  const uintptr_t from = operand.from.row(outer, line), to = operand.to.row(outer, line);
  // Calls `body(turn, step)`. All of a warp has the same steps.
  const auto for_own_steps = [&, sharer = sharer](auto body) JAXGEMM_INLINE {
#pragma unroll
    for (int turn = 0; turn < kMostTurns; ++turn) {
      const uint32_t step = sharer + turn * params.sharers;
      if (step * kStepK < params.k) body(turn, step);
    }
  };
  uint4 pieces[kMostTurns] = {};
  for_own_steps([&](int turn, uint32_t step) JAXGEMM_INLINE {
    const auto load = [&](int i) {
      const uint32_t k = step * kStepK + index * kPieceValues + i;
      return ptx::load_word_if(has_line && k < params.k, from + k * operand.k_stride);
    };
    pieces[turn] = {load(0), load(1), load(2), load(3)};
  });
  for (uint32_t i = blockIdx.x * kThreads + threadIdx.x; i < params.flag_count;
       i += gridDim.x * kThreads)
    params.flags[i] = 0;

  Measures measures;
  for_own_steps([&](int turn, uint32_t) JAXGEMM_INLINE { measures.take(pieces[turn]); });
  measures.add_to(note, index == 0);
  __syncthreads();
  const int shift = LineNote{note.largest}.shift();
  for_own_steps([&](int turn, uint32_t step) JAXGEMM_INLINE {
    split_piece(pieces[turn], index, shift, has_line, to + step * kSwizzleBytes, note);
  });
  __syncthreads();
  if (has_line && sharer + index == 0) operand.notes.matrix(outer)[line] = note;
}

}  // namespace

void launch_short_splitting(const MatrixView& from, const MatrixView& to, const SplitParams& split,
                            cudaStream_t stream) {
  const uint32_t sharers =
      std::min<uint32_t>(std::bit_ceil<uint32_t>(ceil_div<int64_t>(from.steps(), 4)), kMostOctets);
  ShortSplittingParams params{.start_of_b = 0,
                              .k = static_cast<uint32_t>(from.k.size),
                              .sharers = sharers,
                              .lines = FastDivmod(kOctets / sharers),
                              .flags = split.flags.first,
                              .flag_count = static_cast<uint32_t>(
                                  extent(from.batch) * split.flags.rows * split.flags.columns),
                              .operands = {}};
  uint32_t blocks = 0;
  for (Role role : {kA, kB}) {
    params.start_of_b = blocks;
    if (!CopiedOperand(role).moves(from, to)) continue;
    const Axis& free = from.free_axis(role);
    const CopiedMatrices matrices = copied_matrices(from, role);
    const uint32_t matrix_blocks = ceil_div<int64_t>(free.size, params.lines.divisor());
    params.operands[role] = {.from = make_rows(from, role, from.k, free),
                             .to = make_rows(to, role, to.k, to.free_axis(role)),
                             .k_stride = from.k.stride[role] * int64_t{sizeof(float)},
                             .notes = role == kA ? split.a : split.b,
                             .matrix_blocks = FastDivmod(matrix_blocks),
                             .outer = matrices.indexer};
    blocks += matrix_blocks * matrices.count;
  }
  launch_kernel(reinterpret_cast<const void*>(&split_short_lines), &params,
                {.blocks = blocks, .threads = kThreads, .starts_early = true}, stream);
}

void load_short_splitting() { load_kernel(reinterpret_cast<const void*>(&split_short_lines)); }

}  // namespace jaxgemm
