// How a block of any of Hopper's kernels starts. Warpgroup 0 is the producer, which fills the
// pipeline, and the others are its consumers.
#pragma once

#include "ptx/tma.cuh"
#include "schedule/walk.h"
#include "sm90/params.h"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

// Where a thread's warp stands in its cluster.
struct Place {
  uint32_t rank, warp;
};

// A family whose tiles differ overloads this for its own parameters.
template <TileConfig kTile>
  requires(!kTile.convolves)
__device__ __forceinline__ Walk auto start_walk(const DenseParams& params, uint32_t rank) {
  const BandedWalk banded{params.order, ptx::cluster_index(), rank};
  if constexpr (kTile.ragged == Ragged::kRows) {
    return RaggedRowsWalk{banded, params.groups};
  } else if constexpr (kTile.ragged == Ragged::kDepth) {
    return RaggedDepthWalk{banded, params.groups};
  } else {
    return banded;
  }
}

template <TileConfig kTile>
__device__ __forceinline__ bool is_gated(const LoaderParams& params) {
  return !kTile.is_plain() && params.gated;
}

// Of the result. A tile of a cluster that overhangs the edge has one, which is not stored.
template <TileConfig kTile>
__device__ __forceinline__ uint32_t rows_in(const DenseParams& params, const Tile& tile) {
  if (kTile.ragged == Ragged::kRows) return tile.ragged.length();
  const uint32_t end = params.loader.a.rows.count;
  return tile.row < end ? min_of(params.order.tile_m, end - tile.row) : 1;
}

__device__ __forceinline__ void prefetch_result_map(const TileEpilogueParams& params,
                                                    uint32_t warp) {
  if (warp == 0 && params.d_alignment == kVectorBytes && ptx::elect_one())
    ptx::prefetch_tensor_map(params.maps[0]);
}

// Every named barrier of a block, so that no two uses share one. Number 0 is the whole block's.
template <TileConfig kTile>
class NamedBarriers {
 public:
  // A ping-pong group waits here for the other one's mainloop.
  static __device__ ptx::NamedBarrier turn(uint32_t group) {
    static_assert(kAlternates);
    return {kTurns + group, 2 * kGroupThreads};
  }
  // All consumers meet here as they rewrite a stage.
  static __device__ ptx::NamedBarrier stage() {
    static_assert(kRewritesStages);
    return {kStage, kTile.consumer_groups() * kGroupThreads};
  }
  // The warps of two teams that hold the same rows meet here.
  static __device__ ptx::NamedBarrier team_mates(uint32_t warp) {
    return {kTeamMates + warp, 2 * kWarpThreads};
  }
  // A group of a swapped tile meets here as it turns its result.
  static __device__ ptx::NamedBarrier group(uint32_t index) {
    static_assert(kTile.stages_transpose());
    return {kTurns + index, kGroupThreads};
  }

 private:
  static constexpr bool kAlternates = kTile.schedule == Schedule::kPingPong;
  static constexpr bool kRewritesStages =
      kTile.loader == Loader::kRealigning || kTile.transposes_panels();
  static constexpr uint32_t kTurns = 1,
                            kStage = kTurns + 2 * (kAlternates || kTile.stages_transpose()),
                            kTeamMates = kStage + kRewritesStages;
};

// What run_roles asks of a kernel, with the usual answers. A kernel's own struct extends this one
// with `consume(params, pipeline, place)`, and hides any answer that it would give otherwise.
template <TileConfig kTile, class ItsProducer>
struct Roles {
  // It has kRegisters, full_arrivals(params), prefetch_maps(params) and run(params, pipeline,
  // place), in which each of its warps must once wait until the pipeline is initialized.
  using Producer = ItsProducer;
  static constexpr int kConsumerGroups = kTile.consumer_groups();
  static constexpr int kBlocksPerSm = kTile.most_blocks_per_sm();
  static constexpr bool kMovesRegisters = kConsumerGroups > 1 || kTile.wants_k_major();

  static __device__ const TileOrder& order(const DenseParams& params) { return params.order; }
  static __device__ bool is_grouped(const DenseParams&) { return kTile.is_grouped(); }
  static __device__ bool is_idle(const auto& params) { return start_walk<kTile>(params, 0).done(); }
  static __device__ int empty_arrivals(const DenseParams&, int sharers) {
    return sharers * kTile.groups_per_tile() * StageReleaser<kTile.loader>::kArrivals;
  }
  // For each consumer warp, around the set-up of the pipeline.
  static __device__ void before_set_up(const auto&, uint32_t /*warp*/) {}
  static __device__ void after_set_up(const auto&, uint32_t /*warp*/) {}
};

template <class Own, class Params>
__device__ __forceinline__ void run_roles(const Params& params) {
  using Producer = typename Own::Producer;
  // The warpgroups start with equal shares of an SM's registers. The producer gives up what it can.
  constexpr int kSmRegisters = 65536, kUnit = 8, kGroups = 1 + Own::kConsumerGroups;
  constexpr int kShare =
      kSmRegisters / (Own::kBlocksPerSm * kGroups * kGroupThreads * kUnit) * kUnit;
  constexpr int kConsumerRegisters =
      (kGroups * kShare - Producer::kRegisters) / (Own::kConsumerGroups * kUnit) * kUnit;

  extern __shared__ __align__(1024) uint8_t shared[];
  const uint32_t own_warp = uniform(threadIdx.x / kWarpThreads);
  const auto place = [&] { return Place{uniform(ptx::cluster_rank()), own_warp}; };
  const int sharers = Own::order(params).multicast.size();

  // Only the pass that adds slices starts early. Without one, this may be its call's last kernel.
  if (Own::order(params).split.uses_workspace()) ptx::let_next_kernel_start();
  if (__builtin_expect(Own::is_grouped(params), 0)) {
    ptx::wait_for_previous_kernel();  // which makes the table
    if (Own::is_idle(params)) return;
  }
  // Each role finds its own pipeline and place. What the consumers keep of shared ones would have
  // to fit the producer's few registers.
  if (own_warp < kGroupWarps) {
    if constexpr (Own::kMovesRegisters) ptx::shrink_registers<Producer::kRegisters>();
    Pipeline pipeline(params.stages, ptx::shared_address(shared));
    Producer::run(params, pipeline, place());
  } else {
    // A small product is mostly latency, so these warps set up while the producer finds its tile.
    const uint32_t warp = own_warp - kGroupWarps;
    Pipeline pipeline(params.stages, ptx::shared_address(shared));
    Own::before_set_up(params, warp);
    if (warp < kGroupWarps && ptx::elect_one()) {
      if (warp == 0) Producer::prefetch_maps(params);
      pipeline.initialize(warp, Producer::full_arrivals(params),
                          Own::empty_arrivals(params, sharers));
    }
    Pipeline::wait_until_initialized(sharers);
    Own::after_set_up(params, warp);
    if constexpr (Own::kMovesRegisters) ptx::grow_registers<kConsumerRegisters>();
    Own::consume(params, pipeline, place());
  }
}

}  // namespace jaxgemm
