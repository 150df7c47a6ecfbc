// Copies misaligned operands into rows of aligned pitch, 16 bytes a thread at a time.
// What lands between a row's end and its pitch is never read.
#include "blocks/shift_bytes.cuh"
#include "blocks/touch_params.cuh"
#include "kernels/launch.h"
#include "kernels/params_builder.h"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"
#include "runtime/launch_kernel.h"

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

  // Finds the aligned 32 bytes around a piece, and returns its distance from their start.
  __device__ uint32_t load(uint32_t piece, uint4& low, uint4& high) const {
    const auto [flat_row, in_row] = row_pieces(piece);
    const auto [matrix, row] = matrix_rows(flat_row);
    const uintptr_t start = from.row(outer(matrix), row) + uintptr_t{in_row} * kVectorBytes;
    const uintptr_t aligned = start - start % kVectorBytes;
    if (aligned + 2 * kVectorBytes <= from_end) {
      low = ptx::global_pointer<uint4>(aligned)[0];
      high = ptx::global_pointer<uint4>(aligned)[1];
      return start % kVectorBytes;
    }
    const auto element = [&](int i) -> uint32_t {
      const uintptr_t at = start + i * kElementBytes;
      return at < from_end ? *ptx::global_pointer<uint16_t>(at) : 0;
    };
    const auto word = [&](int i) { return element(2 * i) | element(2 * i + 1) << 16; };
    low = high = {word(0), word(1), word(2), word(3)};
    return 0;
  }
};

struct PaddingParams {
  Copy copies[2];
  uint32_t first_blocks;  // that work on the first copy
};

__global__ void __launch_bounds__(kThreads)
    pad_operands(const __grid_constant__ PaddingParams params) {
  const bool second = blockIdx.x >= params.first_blocks;
  const Copy& copy = params.copies[second];
  const uint32_t first =
      (blockIdx.x - (second ? params.first_blocks : 0)) * kBlockPieces + threadIdx.x;
  ptx::let_next_kernel_start();
  touch_params(copy);
  if (first >= copy.pieces) return;
  ptx::wait_for_previous_kernel();
  uint4 low[kPiecesPerThread], high[kPiecesPerThread];
  uint32_t distance[kPiecesPerThread];
#pragma unroll
  for (int i = 0; i < kPiecesPerThread; ++i) {
    distance[i] = copy.load(min_of(first + i * kThreads, copy.pieces - 1), low[i], high[i]);
  }
#pragma unroll
  for (int i = 0; i < kPiecesPerThread; ++i) {
    const uint32_t piece = first + i * kThreads;
    if (piece < copy.pieces) {
      ptx::global_pointer<uint4>(copy.to)[piece] = shift_bytes(low[i], high[i], distance[i]);
    }
  }
}

Copy make_copy(const KernelSpec& kernel, const MatrixView& from, Role role, uintptr_t to) {
  const Axis &inner = kernel.inner_axis(from, role), &rows = kernel.row_axis(from, role);
  // A broadcast axis is copied once.
  OuterAxes outer = from.outer_axes();
  for (Axis& axis : outer) axis.size = axis.stride[role] ? axis.size : 1;
  const int64_t row_pieces = padded_pitch(inner.size) * kElementBytes / kVectorBytes;
  return {.from = make_rows(from, role, inner, rows),
          .from_end = from.tensors[role].address + from.span_bytes(role),
          .to = to,
          .pieces = static_cast<uint32_t>(row_pieces * rows.size * extent(outer)),
          .row_pieces = FastDivmod(row_pieces),
          .matrix_rows = FastDivmod(rows.size),
          .outer = {FastDivmod(outer[0].size), FastDivmod(outer[1].size)}};
}

}  // namespace

void launch_padding(const KernelSpec& kernel, const MatrixView& from, const MatrixView& to,
                    cudaStream_t stream) {
  PaddingParams params{};
  uint32_t blocks[2] = {};
  for (Role role : {kA, kB}) {
    if (to.tensors[role].address == from.tensors[role].address) continue;
    params.copies[role] = make_copy(kernel, from, role, to.tensors[role].address);
    blocks[role] = ceil_div<uint32_t>(params.copies[role].pieces, kBlockPieces);
  }
  params.first_blocks = blocks[kA];
  launch_kernel(reinterpret_cast<const void*>(&pad_operands), &params,
                {.blocks = static_cast<int>(blocks[kA] + blocks[kB]),
                 .threads = kThreads,
                 .starts_early = true},
                stream);
}

}  // namespace jaxgemm
