// Copies misaligned operands into rows of aligned pitch, 16 bytes a thread at a time.
// What lands between a row's end and its pitch is never read.
#include "device/misaligned.cuh"
#include "device/thread_index.cuh"
#include "passes/passes.h"
#include "ptx/control.cuh"
#include "runtime/gpu.h"

namespace jaxgemm {
namespace {

constexpr int kThreads = 256, kPiecesPerThread = 4, kBlockPieces = kThreads * kPiecesPerThread;
constexpr int kElementBytes = 2;

struct Copy {
  Rows from;
  uintptr_t from_end, to;
  uint32_t pieces;
  FastDivmod row_pieces, matrix_rows;
  OuterIndexer outer;

  __device__ uintptr_t start(uint32_t piece) const {
    const auto [flat_row, in_row] = row_pieces(piece);
    const auto [matrix, row] = matrix_rows(flat_row);
    return from.row(outer(matrix), row) + uintptr_t{in_row} * kVectorBytes;
  }
};

struct PaddingParams {
  uint32_t starts[kMostCopies];  // the first block that works on each copy
  Copy copies[kMostCopies];
};

__global__ void __launch_bounds__(kThreads)
    pad_operands(const __grid_constant__ PaddingParams params) {
  const int index = (blockIdx.x >= params.starts[1]) + (blockIdx.x >= params.starts[2]);
  const Copy& copy = params.copies[index];
  const uint32_t first = (blockIdx.x - params.starts[index]) * kBlockPieces + threadIdx.x;
  ptx::let_next_kernel_start();
  touch_params(copy);
  if (first >= copy.pieces) return;
  ptx::wait_for_previous_kernel();
  LoosePiece pieces[kPiecesPerThread];
#pragma unroll
  for (int i = 0; i < kPiecesPerThread; ++i) {
    pieces[i].load(copy.start(min_of(first + i * kThreads, copy.pieces - 1)), copy.from_end);
  }
#pragma unroll
  for (int i = 0; i < kPiecesPerThread; ++i) {
    const uint32_t piece = first + i * kThreads;
    if (piece < copy.pieces) {
      ptx::global_pointer<uint4>(copy.to)[piece] = pieces[i].value();
    }
  }
}

Copy make_copy(const KernelSpec& kernel, const MatrixView& from, Role role, int member,
               uintptr_t to) {
  const Axis &inner = kernel.inner_axis(from, role), &rows = kernel.row_axis(from, role);
  const CopiedMatrices matrices = copied_matrices(from, role);
  const int64_t row_pieces = padded_pitch(kernel, from, role) * kElementBytes / kVectorBytes;
  Rows source = make_rows(from, role, inner, rows);
  source.address = from.tensors[role].address_of(member);
  return {.from = source,
          .from_end = source.address + from.span_bytes(role),
          .to = to,
          .pieces = static_cast<uint32_t>(row_pieces * rows.size * matrices.count),
          .row_pieces = FastDivmod(row_pieces),
          .matrix_rows = FastDivmod(rows.size),
          .outer = matrices.indexer};
}

}  // namespace

void launch_padding(const MatrixView& from, const Launch& launch) {
  const MatrixView& to = launch.input;
  PaddingParams params{};
  uint32_t blocks = 0;
  for (int i = 0; i < kMostCopies; ++i) {
    const CopiedOperand operand(i);
    params.starts[i] = blocks;
    if (!operand.moves(from, to)) continue;
    params.copies[i] = make_copy(*launch.plan.kernel, from, operand.role, operand.member,
                                 to.tensors[operand.role].address_of(operand.member));
    blocks += ceil_div<uint32_t>(params.copies[i].pieces, kBlockPieces);
  }
  launch_kernel(reinterpret_cast<const void*>(&pad_operands), &params,
                {.blocks = blocks, .threads = kThreads, .starts_early = true}, launch.stream);
}

void load_padding() { load_kernel(reinterpret_cast<const void*>(&pad_operands)); }

}  // namespace jaxgemm
