// Products so small that latency is all that counts.
// Tile:  16 x 8 a warp. Fragments come straight from memory, element by element, at any alignment.
// Split: the warps of a block take a tile's slices of K, and the first adds them in order.
// Bits:  Hopper's mma.sync rounds as its wgmma does, so they are those of the other kernels.
#include "epilogue/elements.cuh"
#include "runtime/gpu.h"
#include "sm90/direct/family.h"
#include "sm90/slice_sums.cuh"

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

template <DType kType, bool kIsPlain>
__device__ __forceinline__ void multiply_step(const DirectParams& params, OuterIndex outer,
                                              uint32_t row, uint32_t column, uint32_t step,
                                              float (&sums)[4]) {
  const auto [outer_k, inner_step] =
      kIsPlain ? FastDivmod::Result{0, step} : params.inner_steps(step);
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
    for (int i = 0; i < count; ++i) ptx::mma<kType>(sums, a[i], b[i]);
  };
  if (depth >= kTileK) return multiply(Constant<kInstructions>{}, kTileK);
  with_constant<1, kInstructions + 1>(ceil_div(depth, kInstructionK),
                                      [&](auto count) { multiply(count, depth - own_k); });
}

// The warps of a block sum a slice each, and the first adds them to `total` in order.
__device__ __forceinline__ void sum_slices(const DirectParams& params, uint32_t warp,
                                           float (&total)[4], auto multiply) {
  __shared__ float4 slices[kDirectMostWarps][kWarpThreads];
  const uint32_t warps = blockDim.x / kWarpThreads;
  for (float& sum : total) sum = kEmptySum;
  uint32_t first = 0;
#pragma unroll 1
  do {
    const uint32_t begin = (first + warp) * params.split.slice_steps;
    const uint32_t end = min_of(begin + params.split.slice_steps, params.split.steps);
    float sums[4] = {};
    if (begin < end) multiply(begin, end, sums);
    if (first > 0) __syncthreads();
    slices[warp][lane_index()] = {sums[0], sums[1], sums[2], sums[3]};
    __syncthreads();
    if (warp == 0) {
      const uint32_t count = min_of(warps, params.slices - first);
#pragma unroll
      for (uint32_t i = 0; i < kDirectMostWarps; ++i) {
        if (i < count) add_slice(total, slices[i][lane_index()]);
      }
    }
  } while ((first += warps) < params.slices);
}

// The time is mostly one warp's instructions. So a plain product is spared those for batches, a
// second contracted axis, a traced alpha and the rest of the epilogue, and an unsplit one those for
// slices.
template <DType kType, bool kIsPlain, bool kIsSplit>
__global__ void __launch_bounds__(kDirectMostWarps* kWarpThreads, 1)
    sm90_mma_direct(const __grid_constant__ DirectParams params) {
  const uint32_t warp = threadIdx.x / kWarpThreads;
  const uint32_t tile = kIsSplit ? blockIdx.x : blockIdx.x * (blockDim.x / kWarpThreads) + warp;
  if (!kIsSplit && tile >= params.tiles) return;
  const auto [flat_row, tile_column] = params.tile_columns(tile);
  const auto [batch, tile_row] =
      kIsPlain ? FastDivmod::Result{0, flat_row} : params.tile_rows(flat_row);
  const uint32_t row = tile_row * kDirectTileM, column = tile_column * kDirectTileN;
  const OuterIndex outer = kIsPlain ? OuterIndex{} : params.epilogue.outer(batch);
  ptx::wait_for_previous_kernel();
  const Coefficients coefficients =
      kIsPlain ? Coefficients{params.epilogue.alpha.constant} : params.epilogue.coefficients(outer);

  const auto multiply = [&](uint32_t step, uint32_t end, float (&sums)[4]) {
#pragma unroll 1
    do {
      multiply_step<kType, kIsPlain>(params, outer, row, column, step, sums);
    } while (++step < end);
  };
  float total[4] = {};
  if constexpr (kIsSplit) {
    sum_slices(params, warp, total, multiply);
    if (warp > 0) return;
  } else {
    multiply(0, params.split.steps, total);
  }
  const auto offset = [](uint32_t pair) { return PairPosition{8 * pair, 0}; };
  Pairs<float, 2, decltype(offset)> pairs(params.epilogue, outer,
                                          {row + lane_index() / 4, column + lane_index() % 4 * 2},
                                          offset, total);
  params.epilogue.run<kIsPlain ? EpilogueLevel::kScaled : EpilogueLevel::kFused>(pairs,
                                                                                 coefficients);
}

DirectOperand make_operand(const MatrixView& view, Role role) {
  return {make_rows(view, role, view.k, view.free_axis(role)),
          static_cast<uint32_t>(view.k.stride[role] * bytes_of(view.tensors[role].dtype))};
}

// By whether it is plain, and then by whether it is split.
template <DType kType>
std::vector<const void*> entries_of_type() {
  const auto entry = [](auto kernel) { return reinterpret_cast<const void*>(kernel); };
  return {entry(sm90_mma_direct<kType, false, false>), entry(sm90_mma_direct<kType, false, true>),
          entry(sm90_mma_direct<kType, true, false>), entry(sm90_mma_direct<kType, true, true>)};
}

}  // namespace

void DirectKernel::launch(const Launch& launch) const {
  const Plan& plan = launch.plan;
  const MatrixView& view = launch.input;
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
      .epilogue = EpilogueParams(launch.output),
  };
  const bool is_plain = view.batch.empty() && view.outer_k.empty() && !view.is_stacked() &&
                        params.epilogue.only_scales() && !view.tensors[kAlpha].present;
  launch_kernel(entries()[2 * is_plain + (params.slices > 1)], &params,
                {.blocks = grid.blocks,
                 .threads = grid.warps * kWarpThreads,
                 .starts_early = launch.may_start_early()},
                launch.stream);
}

std::vector<const void*> DirectKernel::entries() const {
  return dtype == DType::kF16 ? entries_of_type<DType::kF16>() : entries_of_type<DType::kBF16>();
}

}  // namespace jaxgemm
