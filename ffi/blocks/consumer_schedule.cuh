// How the consumer groups divide a block's work items.
#pragma once

#include "blocks/pipeline.cuh"
#include "plan/tile_order.h"

namespace jaxgemm {

template <TileConfig kTile>
class ConsumerSchedule {
 public:
  static constexpr bool kAlternates = kTile.schedule == Schedule::kPingPong;

  __device__ ConsumerSchedule(const TileOrder& order, uint32_t cluster, uint32_t group)
      : order_(order), group_(group), item_(cluster + (kAlternates ? group * order.clusters : 0)) {}

  __device__ int first_slab() const { return kAlternates ? 0 : group_ * kTile.slabs(); }
  __device__ uint32_t item() const { return item_; }
  __device__ bool has_item() const { return item_ < order_.items; }
  __device__ void next_item() {
    item_ += (kAlternates ? kTile.consumer_groups() : 1) * order_.clusters;
  }

  // Ping-pong mainloops must run in the order of their items: a barrier's parity tells only
  // neighbouring passes of the ring apart.
  __device__ void wait_for_turn(Pipeline& pipeline, uint32_t steps) const {
    if (kAlternates && item_ >= order_.clusters) {
      pipeline.skip(steps);
      ptx::named_barrier_sync(barrier(group_), kTile.consumer_groups() * kGroupThreads);
    }
  }

  __device__ void pass_turn() const {
    if (kAlternates && item_ + order_.clusters < order_.items) {
      ptx::named_barrier_arrive(barrier(group_ ^ 1), kTile.consumer_groups() * kGroupThreads);
    }
  }

 private:
  // Barrier 0 is the whole block's.
  static __device__ uint32_t barrier(uint32_t group) { return 1 + group; }

  const TileOrder& order_;
  uint32_t group_, item_;
};

}  // namespace jaxgemm
