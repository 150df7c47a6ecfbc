// Stores the bare sums of a swapped tile in 16 bits, as wgmma leaves them. A group turns its 64
// columns of the result in shared memory, and TMA stores whole lines of them.
#pragma once

#include "epilogue/accumulators.cuh"
#include "epilogue/tile_params.h"
#include "ptx/barrier.cuh"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"
#include "ptx/pair.cuh"
#include "ptx/tma.cuh"
#include "schedule/tile_order.h"

namespace jaxgemm {

template <TileConfig kSums>
class TransposingStore {
 public:
  // `room` has a line for each row of the result, and `barrier` is the group's own.
  __device__ TransposingStore(const TileEpilogueParams& params, uint32_t room, uint32_t warp,
                              ptx::NamedBarrier barrier)
      : params_(params), room_(room), warp_(warp), barrier_(barrier) {}

  __device__ bool can_run() const {
    return params_.level == EpilogueLevel::kBare && params_.d_type != DType::kF32 &&
           params_.d_alignment == kVectorBytes;
  }

  // By the whole group. The tile is transposed.
  __device__ __forceinline__ void run(const Accumulators<kSums>& acc, const Tile& tile,
                                      bool is_first) const {
    if (!is_first) finish(), __syncwarp(), barrier_.sync();
    const uint32_t lane = lane_index(), own = warp_ % kGroupWarps;
    const uint32_t to = room_ + swizzled_piece(lane / 16 * 8 + lane % 8, 2 * own + lane / 8 % 2);
    with_constant<0, 2>(static_cast<int>(params_.d_type), [&](auto type) JAXGEMM_INLINE {
#pragma unroll
      for (int unit = 0; unit < kSums.widest / kWarpRows; ++unit) {
        if (unit > 0 && unit * kWarpRows >= tile.columns) break;
        const float* sums = acc.sums[0] + unit * kWarpRows / 2;
        uint32_t words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          words[i] = ptx::round_pair<DType(int{type})>(sums[2 * i], sums[2 * i + 1]);
        ptx::store_matrices_transposed(to + unit * kSlotBytes, words);
      }
    });
    const auto [outer] =
        tile.output_batch > 0 ? params_.outer.in_result(tile.output_batch) : OuterIndex{};
    ptx::fence_async_proxy();
    barrier_.sync();
#pragma unroll 1
    for (uint32_t row = own * kWarpRows; row < tile.columns; row += kPanel) {
      if (ptx::elect_one()) {
        ptx::tma_store(params_.maps[0],
                       {tile.row + warp_ / kGroupWarps * kPanel,
                        tile.column + row,
                        {outer[0], outer[1], outer[2]}},
                       room_ + row * kSwizzleBytes);
      }
    }
    ptx::tma_store_commit();
  }

  // Shared memory must outlive the stores that read it.
  static __device__ void finish() { ptx::tma_store_wait_read<0>(); }

 private:
  const TileEpilogueParams& params_;
  uint32_t room_, warp_;
  ptx::NamedBarrier barrier_;
};

}  // namespace jaxgemm
