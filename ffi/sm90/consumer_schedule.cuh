// How the consumer groups divide a block's work items.
#pragma once

#include "ptx/memory.cuh"
#include "schedule/work_items.cuh"
#include "sm90/pipeline.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class ConsumerSchedule {
 public:
  static constexpr bool kAlternates = kTile.schedule == Schedule::kPingPong;

  __device__ ConsumerSchedule(const ParamsOf<kTile>& params, uint32_t cluster, uint32_t group)
      : params_(params),
        order_(params.order),
        group_(group),
        item_(cluster + (kAlternates ? group * order_.clusters : 0)) {}

  __device__ int first_slab() const { return kAlternates ? 0 : group_ * kTile.slabs(); }
  __device__ uint32_t item() const { return item_; }
  __device__ bool has_item() const { return item_ < item_count<kTile>(params_); }
  // Once the tile's last stage is full, and before it is released.
  __device__ void next_item(const Pipeline& pipeline) {
    if constexpr (kTile.draws_items()) {
      item_ = uniform(
          lane_index() == 0 ? ptx::load_shared<uint32_t>(pipeline.previous_note_address()) : 0);
    } else {
      item_ += (kAlternates ? kTile.consumer_groups() : 1) * order_.clusters;
    }
  }

  // Ping-pong mainloops must run in the order of their items: a barrier's parity tells only
  // neighbouring passes of the ring apart.
  __device__ void wait_for_turn(Pipeline& pipeline, uint32_t steps) const {
    if (kAlternates && item_ >= order_.clusters) {
      if constexpr (kTile.has_uneven_depth())
        steps = find_tile<kTile>(params_, item_ - order_.clusters, 0).steps;
      pipeline.skip(steps);
      ptx::named_barrier_sync(barrier(group_), kTile.consumer_groups() * kGroupThreads);
    }
  }

  __device__ void pass_turn() const {
    if (kAlternates && item_ + order_.clusters < item_count<kTile>(params_)) {
      ptx::named_barrier_arrive(barrier(group_ ^ 1), kTile.consumer_groups() * kGroupThreads);
    }
  }

 private:
  // Barrier 0 is the whole block's.
  static __device__ uint32_t barrier(uint32_t group) { return 1 + group; }

  const ParamsOf<kTile>& params_;
  const TileOrder& order_;
  uint32_t group_, item_;
};

}  // namespace jaxgemm
