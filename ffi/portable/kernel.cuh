// The classic threadblock GEMM: two loaders, a warp's operation, the mainloop and the epilogue.
// Tile:  one a block, in TileOrder's bands. Layouts and alignments are set at launch.
// Split: a block takes one slice of K for the workspace, or all of them in turn.
// Gated: it takes the gate's pass over K and then that of up.
// Edges: loads past them give zeros, and stores are masked.
#pragma once

#include <algorithm>

#include "core/entry_points.h"
#include "portable/code_warp.cuh"
#include "portable/instances.h"
#include "portable/mainloop.cuh"
#include "portable/simt_warp.cuh"
#include "portable/staged_epilogue.cuh"
#include "portable/widening_loader.cuh"
#include "portable/wmma_warp.cuh"

namespace jaxgemm {

template <ThreadblockConfig kConfig, bool kRowsAreKMajor = true, bool kColumnsAreKMajor = true>
using WarpOf = std::conditional_t<
    kConfig.operation == WarpOperation::kMma, MmaWarp<kConfig>,
    std::conditional_t<kConfig.operation == WarpOperation::kWmma,
                       WmmaWarp<kConfig, kRowsAreKMajor, kColumnsAreKMajor>, SimtWarp<kConfig>>>;

template <ThreadblockConfig kConfig, bool kGivesRows>
struct WideOperand {
  static constexpr int kFree = kGivesRows ? kConfig.tile.m : kConfig.tile.n;
  static constexpr int kThreads = kConfig.threads(), kBytes = bytes_of(kConfig.type);
  static constexpr int kDepth = kConfig.depth, kOffset = kGivesRows ? 0 : kConfig.columns_offset();

  static constexpr __device__ OperandTile tile(bool k_major) {
    return {kBytes, kFree, kDepth, k_major};
  }

  static __device__ auto loader(const ThreadblockParams& params, const Pass& pass, bool k_major) {
    const LineParams& own = kGivesRows ? params.rows : params.columns;
    const ChunkWalk<kThreads, kBytes, kFree, kDepth, kConfig.operation == WarpOperation::kWmma>
        walk(own.lines, k_major, pass.outer, kGivesRows ? pass.row : pass.column,
             pass.member * own.twin_distance);
    constexpr int kFragmentRows = kGivesRows ? kConfig.wmma.m : kConfig.wmma.n;
    const auto store = WarpOf<kConfig>::store(tile(k_major), kOffset, kFragmentRows);
    if constexpr (kConfig.is_multistage()) {
      static_assert(kThreads * kVectorBytes % (tile(true).period() * tile(true).line_bytes()) == 0);
      static_assert(kThreads * kVectorBytes % (tile(false).period() * tile(false).line_bytes()) ==
                    0);
      return AsyncLoader(walk, own.piece_bytes, store);
    } else {
      return RegisterLoader(walk, own.piece_bytes, store);
    }
  }
};

template <ThreadblockConfig kConfig, class Sums>
__device__ __forceinline__ void multiply_pass(const ThreadblockParams& params, const Pass& pass,
                                              uint32_t shared, Sums& sums) {
  using Rows = WideOperand<kConfig, true>;
  using Columns = WideOperand<kConfig, false>;
  const auto run = [&](auto warp, auto rows, bool columns_are_k_major) JAXGEMM_INLINE {
    run_mainloop(Ring<kConfig>(params.memory, shared), params.k, pass.k, warp, rows,
                 Columns::loader(params, pass, columns_are_k_major));
  };
  const auto run_dense = [&]<class Warp>(bool rows, bool columns) JAXGEMM_INLINE {
    run(Warp(sums, Rows::tile(rows), Columns::tile(columns)), Rows::loader(params, pass, rows),
        columns);
  };
  const bool rows_are_k_major = params.rows.k_major, columns_are_k_major = params.columns.k_major;
  if constexpr (kConfig.widens_in_registers()) {
    with_code_form<kConfig>(params.codes, [&](auto kind, auto k_major,
                                              auto granule) JAXGEMM_INLINE {
      run(CodeWarp<kConfig, kind, k_major == 1, granule>(sums, params.codes, Columns::tile(true)),
          CodeLoader<kConfig, k_major == 1>(params, pass), true);
    });
  } else if constexpr (kConfig.codes == Codes::kAny) {
    const WideningLoader<kConfig> codes(params.codes, params.rows.piece_bytes, pass);
    run(MmaWarp<kConfig>(sums, codes.tile(), Columns::tile(columns_are_k_major)), codes,
        columns_are_k_major);
  } else if constexpr (!kConfig.uses_tensor_cores()) {
    run_dense.template operator()<WarpOf<kConfig>>(rows_are_k_major, columns_are_k_major);
  } else {
    // Each layout has its own loop, since its matrix loads differ.
    with_constant<0, 4>(
        2 * rows_are_k_major + columns_are_k_major, [&](auto layout) JAXGEMM_INLINE {
          constexpr bool kRows = layout / 2, kColumns = layout % 2;
          run_dense.template operator()<WarpOf<kConfig, kRows, kColumns>>(kRows, kColumns);
        });
  }
}

template <ThreadblockConfig kConfig>
__device__ __forceinline__ Ragged ragged_axis(const ThreadblockParams& params) {
  return kConfig.operation == WarpOperation::kWmma ? Ragged::kNone : params.ragged;
}

template <ThreadblockConfig kConfig>
__device__ __forceinline__ Pass find_pass(const ThreadblockParams& params, uint32_t member,
                                          uint32_t turn) {
  constexpr bool kHasCodes = kConfig.codes != Codes::kNone;
  const Ragged ragged = ragged_axis<kConfig>(params);
  const uint32_t item = ptx::fresh_block_index();
  Tile tile = ragged == Ragged::kRows ? params.groups.tile<kHasCodes>(params.order, item, 0)
                                      : params.order.tile(item, 0);
  const uint32_t slice_steps = params.order.split.slice_steps, done = turn * slice_steps;
  const uint32_t rows_end = tile.ragged.end;
  Span k = params.k.range(tile.first_step + done, min(slice_steps, tile.steps - done));
  if (!kHasCodes && ragged == Ragged::kDepth) {
    tile = params.groups.with_depth(tile);
    k = tile.ragged;
  }
  return {params.outer(tile.batch), tile.output_batch, tile.row, tile.column, member, k, rows_end};
}

template <int kInstance>
inline constexpr ThreadblockConfig kConfigOf = kThreadblockInstances[kInstance];

template <int kInstance>
__global__ void __launch_bounds__(kConfigOf<kInstance>.threads(),
                                  kConfigOf<kInstance>.blocks_per_sm)
    threadblock(const __grid_constant__ ThreadblockParams params) {
  constexpr ThreadblockConfig kConfig = kConfigOf<kInstance>;
  extern __shared__ __align__(kSwizzleBytes) uint8_t memory[];
  const uint32_t shared = uniform(__cvta_generic_to_shared(memory));
  const KSplit& split = params.order.split;
  const uint32_t turns = split.reduction == Reduction::kSerial ? split.slices() : 1;
  uint32_t member = 0, turn = 0;
  if constexpr (kConfig.operation == WarpOperation::kSimt && kConfig.type == DType::kF32) {
    const Tile tile = params.order.tile(ptx::fresh_block_index(), 0);
    if (params.chosen.first && !params.chosen.at(tile.batch, tile.row, tile.column)) return;
  }
  if (ragged_axis<kConfig>(params) == Ragged::kRows &&
      ptx::fresh_block_index() >= params.groups.items())
    return;
#pragma unroll 1
  while (true) {
    typename WarpOf<kConfig>::Sums sums;
    multiply_pass<kConfig>(params, find_pass<kConfig>(params, member, turn), shared, sums);
    // Found again, since the mainloop has no registers to keep it in.
    const Pass pass = find_pass<kConfig>(params, member, turn);
    if constexpr (kConfig.codes != Codes::kNone) scale_sums(ptx::fresh(params).codes, pass, sums);
    StagedEpilogue<kConfig>(ptx::fresh(params), pass, {turn == 0, turn == turns - 1}, shared)
        .finish(sums);
    if (++turn == turns) {
      if (member == params.epilogue.is_gated()) return;
      turn = 0, ++member;
    }
    __syncthreads();
  }
}

template <int kArchitecture>
struct ThreadblockKernels {
  static constexpr auto kKey = &ThreadblockConfig::architecture;
  static constexpr int kCount = std::ranges::count(kThreadblockInstances, kArchitecture, kKey);
  static constexpr int kFirst =
      std::ranges::find(kThreadblockInstances, kArchitecture, kKey) - kThreadblockInstances;

  template <int kIndex>
  static void enter() {
    static_assert(kConfigOf<kFirst + kIndex>.architecture == kArchitecture);
    enter_kernel({"portable", kFirst + kIndex}, threadblock<kFirst + kIndex>);
  }
};

}  // namespace jaxgemm
