// D = alpha * A B + beta * C for problems so small that latency is all that counts.
// Tile:  16 x 8 a warp. Fragments come straight from memory, element by element, at any alignment.
// Split: the warps of a block take a tile's slices of K, and the first adds them in order.
// Bits:  Hopper's mma.sync rounds as its wgmma does, so they are those of the other kernels.
#include "blocks/add_slice.cuh"
#include "blocks/element_epilogue.cuh"
#include "blocks/thread_index.cuh"
#include "blocks/touch_params.cuh"
#include "kernels/launch.h"
#include "kernels/params_builder.h"
#include "plan/direct_grid.h"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"
#include "runtime/launch_kernel.h"

namespace jaxgemm {
namespace {

constexpr int kInstructionK = 16, kInstructions = kTileK / kInstructionK;

struct DirectOperand {
  Rows lines;         // rows of a or columns of b, along which k runs
  uint32_t k_stride;  // in bytes

  // Lines past the edge repeat the last one. Their sums are not stored.
  __device__ uintptr_t line(const OuterIndex& outer, uint32_t index) const {
    return lines.row(outer, min_of(index, lines.count - 1));
  }

  // Elements k and k + 1 of a line, as zeros from `end` on.
  __device__ uint32_t pair(uintptr_t line, int k, int end) const {
    const auto element = [&](uint32_t i) -> uint32_t {
      return static_cast<int>(i) < end
                 ? *ptx::global_pointer<uint16_t>(line + uint64_t{i} * k_stride)
                 : 0;
    };
    return __byte_perm(element(k), element(k + 1), 0x5410);
  }
};

struct DirectParams {
  DirectOperand a, b;
  FastDivmod inner_steps, tile_columns, tile_rows;
  KSplit split;
  uint32_t tiles, slices;
  EpilogueParams epilogue;
};

template <DType kType>
__device__ __forceinline__ void multiply_step(const DirectParams& params, OuterIndex outer,
                                              uint32_t row, uint32_t column, uint32_t step,
                                              float (&sums)[4]) {
  const auto [outer_k, inner_step] = params.inner_steps(step);
  outer.at[kOuterAxes - 1] += outer_k;
  const uint32_t line = lane_index() / 4, own_k = lane_index() % 4 * 2;
  const uint64_t k = inner_step * kTileK + own_k;
  const int depth = params.a.lines.length - inner_step * kTileK;
  const uintptr_t top = params.a.line(outer, row + line) + k * params.a.k_stride;
  const uintptr_t bottom = params.a.line(outer, row + line + 8) + k * params.a.k_stride;
  const uintptr_t right = params.b.line(outer, column + line) + k * params.b.k_stride;

  const auto multiply = [&](auto count, int end) {
    // Every load is under way before the first is needed.
    uint32_t a[count][4], b[count][2];
#pragma unroll
    for (int i = 0; i < 2 * count; ++i) {
      a[i / 2][i % 2 * 2] = params.a.pair(top, 8 * i, end);
      a[i / 2][i % 2 * 2 + 1] = params.a.pair(bottom, 8 * i, end);
      b[i / 2][i % 2] = params.b.pair(right, 8 * i, end);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) ptx::mma_16x8x16<kType>(sums, a[i], b[i]);
  };
  if (depth >= kTileK) return multiply(Constant<kInstructions>{}, kTileK);
  with_constant<1, kInstructions + 1>(ceil_div(depth, kInstructionK),
                                      [&](auto count) { multiply(count, depth - own_k); });
}

template <DType kType>
__global__ void __launch_bounds__(kDirectMostWarps* kWarpThreads, 1)
    sm90_mma_direct(const __grid_constant__ DirectParams params) {
  __shared__ float4 slices[kDirectMostWarps][kWarpThreads];
  ptx::let_next_kernel_start();
  const bool is_split = params.slices > 1;
  const uint32_t warp = threadIdx.x / kWarpThreads, warps = blockDim.x / kWarpThreads;
  const uint32_t tile = is_split ? blockIdx.x : blockIdx.x * warps + warp;
  const auto [flat_row, tile_column] = params.tile_columns(tile);
  const auto [batch, tile_row] = params.tile_rows(flat_row);
  const uint32_t row = tile_row * kDirectTileM, column = tile_column * kDirectTileN;
  const OuterIndex outer = params.epilogue.outer(batch);
  touch_params(params);
  if (tile >= params.tiles) return;
  ptx::wait_for_previous_kernel();
  const ElementEpilogue epilogue(params.epilogue, batch);

  float total[4] = {kEmptySum, kEmptySum, kEmptySum, kEmptySum};
#pragma unroll 1
  for (uint32_t first = 0; first < params.slices; first += warps) {
    const uint32_t begin = (is_split ? first + warp : 0) * params.split.slice_steps;
    const uint32_t end = min_of(begin + params.split.slice_steps, params.split.steps);
    float sums[4] = {};
#pragma unroll 1
    for (uint32_t step = begin; step < end; ++step) {
      multiply_step<kType>(params, outer, row, column, step, sums);
    }
    if (!is_split) {
#pragma unroll
      for (int i = 0; i < 4; ++i) total[i] = sums[i];
      break;
    }
    if (first > 0) __syncthreads();
    slices[warp][lane_index()] = {sums[0], sums[1], sums[2], sums[3]};
    __syncthreads();
    if (warp > 0) continue;
#pragma unroll 4
    for (uint32_t i = 0; i < min_of(warps, params.slices - first); ++i) {
      add_slice(total, slices[i][lane_index()]);
    }
  }
  if (is_split && warp > 0) return;
  epilogue.store<2>(row + lane_index() / 4, column + lane_index() % 4 * 2, total);
  epilogue.store<2>(row + lane_index() / 4 + 8, column + lane_index() % 4 * 2, total + 2);
}

DirectOperand make_operand(const MatrixView& view, Role role) {
  return {make_rows(view, role, view.k, view.free_axis(role)),
          static_cast<uint32_t>(view.k.stride[role] * bytes_of(view.tensors[role].dtype))};
}

}  // namespace

void launch_direct(const Plan& plan, const MatrixView& view, cudaStream_t stream) {
  const DirectGrid grid(view, plan.order.split);
  const DirectParams params{
      .a = make_operand(view, kA),
      .b = make_operand(view, kB),
      .inner_steps = FastDivmod(ceil_div<int64_t>(view.k.size, kTileK)),
      .tile_columns = FastDivmod(ceil_div<int64_t>(view.n.size, kDirectTileN)),
      .tile_rows = FastDivmod(ceil_div<int64_t>(view.m.size, kDirectTileM)),
      .split = plan.order.split,
      .tiles = static_cast<uint32_t>(grid.tiles),
      .slices = plan.order.split.slices(),
      .epilogue = make_epilogue_params(view),
  };
  const auto kernel = plan.kernel->dtype == DType::kF16 ? &sm90_mma_direct<DType::kF16>
                                                        : &sm90_mma_direct<DType::kBF16>;
  launch_kernel(reinterpret_cast<const void*>(kernel), &params,
                {.blocks = static_cast<int>(grid.blocks),
                 .threads = grid.warps * kWarpThreads,
                 .starts_early = true},
                stream);
}

}  // namespace jaxgemm
