// How the slices of a tile's K are added within a kernel: in one block, or in a cluster.
#pragma once

#include "epilogue/accumulators.cuh"
#include "ptx/memory.cuh"
#include "sm90/roles.cuh"

namespace jaxgemm {

__device__ __forceinline__ void add_slice(float* sums, float4 slice) {
  sums[0] += slice.x;
  sums[1] += slice.y;
  sums[2] += slice.z;
  sums[3] += slice.w;
}

// Of int32 sums, whose bits the floats only carry.
__device__ __forceinline__ void add_integer_slice(float* sums, float4 slice) {
  const float terms[] = {slice.x, slice.y, slice.z, slice.w};
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sums[i] = __uint_as_float(__float_as_uint(sums[i]) + __float_as_uint(terms[i]));
}

// Sums a tile's slices of K one after another in one block, with the bits of any other reduction.
template <TileConfig kTile>
class SerialSum {
 public:
  // Runs `multiply(steps)`, which fills `acc`, for every slice but the last. Returns its length.
  __device__ uint32_t sum_leading_slices(const Accumulators<kTile>& acc, uint32_t steps,
                                         uint32_t slice_steps, auto multiply) {
    if constexpr (kTile.sums_slices_serially()) {
#pragma unroll 1
      for (; steps > slice_steps; steps -= slice_steps, has_sums_ = true) {
        multiply(slice_steps);
#pragma unroll
        for (int i = 0; i < kSums; ++i) {
          sums_[i] = has_sums_ ? sums_[i] + acc.sums[0][i] : acc.sums[0][i];
        }
      }
    }
    return steps;
  }

  __device__ void add_to_last_slice(Accumulators<kTile>& acc) const {
    if constexpr (kTile.sums_slices_serially()) {
      if (!has_sums_) return;
#pragma unroll
      for (int i = 0; i < kSums; ++i) acc.sums[0][i] += sums_[i];
    }
  }

 private:
  static constexpr int kSums = kTile.sums_slices_serially() ? Accumulators<kTile>::kPerSlab : 1;

  float sums_[kSums] = {};  // or ptxas would keep their registers through the epilogue
  bool has_sums_ = false;
};

// Adds the sums of a block's second team of consumers to those of its first, warp by warp.
// `room` holds a tile of f32. `warp` counts within the team.
template <TileConfig kTile>
__device__ __forceinline__ void add_teams(Accumulators<kTile>& acc, uint32_t columns, uint32_t room,
                                          uint32_t team, uint32_t warp) {
  const uint32_t address = room + warp * columns * kColumnSumBytes + lane_index() * kVectorBytes;
  const auto for_each_four = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kTile.widest / 2; i += 4) {
      if (2 * i < columns) body(acc.sums[0] + i, address + i * sizeof(float) * kWarpThreads);
    }
  };
  const ptx::NamedBarrier mates = NamedBarriers<kTile>::team_mates(warp);
  if (team == 1) for_each_four([](float* sums, uint32_t at) { ptx::store_shared_4(at, sums); });
  mates.sync();
  if (team == 0)
    for_each_four([](float* sums, uint32_t at) { add_slice(sums, ptx::load_shared<float4>(at)); });
  mates.sync();
}

// Adds up a tile whose slices of K the blocks of a cluster hold.
//
// Each block owns a run of the tile's columns. Every warp sends its sums, straight from registers,
// to the same warp of their owner, into that block's ring of stages. The owner adds them in the
// order of rank, and is left with a narrower tile for the usual epilogue. The data's arrival is
// counted on a barrier, so no fence is needed, and no block reads another's memory.
template <TileConfig kTile, int kUnitColumns = kColumnUnit>
class ClusterSum {
 public:
  __device__ ClusterSum(const StageLayout& layout, const Pipeline& pipeline, uint32_t blocks,
                        uint32_t rank, uint32_t warp)
      : blocks_(blocks),
        rank_(rank),
        share_(layout.units_per_owner),
        inbox_(pipeline.ring() + warp * blocks * share_ * kUnitBytes + lane_index() * kVectorBytes),
        barrier_(pipeline.inbox_barrier(warp)) {}

  // Every consumer warp of the cluster calls this. Producers have exited or soon will, and the
  // cluster's barrier does not wait for those. Returns false if the warp has nothing to store.
  __device__ bool run(Accumulators<kTile>& acc, Tile& tile, bool has_rows,
                      bool adds_integers = false) const {
    const uint32_t units = tile.columns / kUnitColumns, first = rank_ * share_;
    const uint32_t own = first < units ? min_of(share_, units - first) : 0;
    if (lane_index() == 0) {
      ptx::mbarrier_init(barrier_, 1);
      ptx::fence_mbarrier_init();
    }
    __syncwarp();
    if (lane_index() == 0) ptx::mbarrier_arrive_expect(barrier_, (blocks_ - 1) * own * kUnitBytes);
    __syncwarp();
    // After this no wgmma of the cluster reads its ring.
    ptx::cluster_arrive_relaxed();
    ptx::cluster_wait();
    if (!has_rows) return false;
    send(acc, units);
    if (own == 0) return false;
    ptx::mbarrier_wait(barrier_, 0);
    adds_integers ? add(acc, own, 0.0f, [](auto... terms) { add_integer_slice(terms...); })
                  : add(acc, own, kEmptySum, [](auto... terms) { add_slice(terms...); });
    tile.column += first * kUnitColumns;
    tile.columns = own * kUnitColumns;
    return true;
  }

 private:
  static_assert(kTile.slabs() == 1);
  static constexpr int kUnits = kTile.widest / kUnitColumns, kUnitSums = kUnitColumns / 2;
  static constexpr int kUnitBytes = kUnitColumns * kColumnSumBytes;

  __device__ uint32_t address(uint32_t sender, uint32_t unit) const {
    return inbox_ + (sender * share_ + unit) * kUnitBytes;
  }
  // Of a lane's sums i to i + 3 within a unit.
  static __device__ uint32_t offset(int i) { return i * sizeof(float) * kWarpThreads; }

  __device__ void send(const Accumulators<kTile>& acc, uint32_t units) const {
    uint32_t owner = 0, place = 0;
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if (unit >= units) break;
      const float* sums = acc.sums[0] + unit * kUnitSums;
      if (owner == rank_) {
#pragma unroll
        for (int i = 0; i < kUnitSums; i += 4) {
          ptx::store_shared_4(address(rank_, place) + offset(i), sums + i);
        }
      } else {
        const uint32_t to = ptx::cluster_address(address(rank_, place), owner);
        const uint32_t barrier = ptx::cluster_address(barrier_, owner);
#pragma unroll
        for (int i = 0; i < kUnitSums; i += 4)
          ptx::store_async_4(to + offset(i), sums + i, barrier);
      }
      if (++place == share_) place = 0, ++owner;
    }
  }

  __device__ __forceinline__ void add(Accumulators<kTile>& acc, uint32_t own, float empty,
                                      auto add_four) const {
#pragma unroll
    for (int unit = 0; unit < kUnits / 2; ++unit) {
      if (unit >= own) break;
      float* sums = acc.sums[0] + unit * kUnitSums;
#pragma unroll
      for (int i = 0; i < kUnitSums; ++i) sums[i] = empty;
#pragma unroll 1
      for (uint32_t sender = 0; sender < blocks_; ++sender) {
#pragma unroll
        for (int i = 0; i < kUnitSums; i += 4) {
          add_four(sums + i, ptx::load_shared<float4>(address(sender, unit) + offset(i)));
        }
      }
    }
  }

  uint32_t blocks_, rank_, share_, inbox_, barrier_;
};

}  // namespace jaxgemm
