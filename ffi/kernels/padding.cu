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
  uint32_t starts[3];  // the first block that works on each copy
  Copy copies[3];      // of a, b and its twin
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

Copy make_copy(const KernelSpec& kernel, const MatrixView& from, Role role, int member,
               uintptr_t to) {
  const Axis &inner = kernel.inner_axis(from, role), &rows = kernel.row_axis(from, role);
  // A broadcast axis is copied once, and of a stack one layer.
  OuterAxes outer = from.outer_axes();
  for (Axis& axis : outer) axis.size = axis.stride[role] ? axis.size : 1;
  if (from.is_stacked()) outer.back().size = 1;
  const int64_t row_pieces = padded_pitch(inner.size) * kElementBytes / kVectorBytes;
  Rows source = make_rows(from, role, inner, rows);
  source.address = from.tensors[role].address_of(member);
  return {.from = source,
          .from_end = source.address + from.span_bytes(role),
          .to = to,
          .pieces = static_cast<uint32_t>(row_pieces * rows.size * extent(outer)),
          .row_pieces = FastDivmod(row_pieces),
          .matrix_rows = FastDivmod(rows.size),
          .outer = {FastDivmod(outer[0].size), FastDivmod(outer[1].size), Layer::of(from)}};
}

}  // namespace

void launch_padding(const KernelSpec& kernel, const MatrixView& from, const MatrixView& to,
                    cudaStream_t stream) {
  PaddingParams params{};
  uint32_t blocks = 0;
  for (int i = 0; i < std::ssize(params.copies); ++i) {
    const Role role = i == 0 ? kA : kB;
    const int member = i == 2;
    const TwinnedTensor& padded = to.tensors[role];
    params.starts[i] = blocks;
    if (member > padded.twins.count || padded.address == from.tensors[role].address) continue;
    params.copies[i] = make_copy(kernel, from, role, member, padded.address_of(member));
    blocks += ceil_div<uint32_t>(params.copies[i].pieces, kBlockPieces);
  }
  launch_kernel(reinterpret_cast<const void*>(&pad_operands), &params,
                {.blocks = static_cast<int>(blocks), .threads = kThreads, .starts_early = true},
                stream);
}

}  // namespace jaxgemm
