// A ring of shared-memory stages between one producer thread and the consumer warps.
// full[s]:  stage s has landed, the peers' multicast panels included.
// empty[s]: every warp that reads stage s, in every block of the cluster, is done with it.
#pragma once

#include "plan/tile_config.h"
#include "ptx/barrier.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class Pipeline {
 public:
  static constexpr int kBytes = kTile.stages * kTile.stage_bytes();

  __device__ Pipeline(uint32_t stages, uint32_t barriers) : stages_(stages), barriers_(barriers) {}

  // One thread calls this, and the cluster synchronizes before any other use.
  __device__ void initialize(int cluster_size) const {
    for (int s = 0; s < kTile.stages; ++s) {
      ptx::mbarrier_init(full(s), 1);
      ptx::mbarrier_init(empty(s), cluster_size * kTile.groups_per_tile() * kGroupWarps);
    }
    ptx::fence_mbarrier_init();
  }

  __device__ uint32_t stage() const { return stage_; }
  __device__ uint32_t a_address() const { return stages_ + stage_ * kTile.stage_bytes(); }
  __device__ uint32_t b_address() const { return a_address() + kTile.a_panels() * kPanelBytes; }

  __device__ void advance() {
    if (++stage_ == kTile.stages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  // Steps over the stages of a tile that the other consumer group takes.
  __device__ void skip(uint32_t count) {
    parity_ ^= (stage_ + count) / kTile.stages & 1;
    stage_ = (stage_ + count) % kTile.stages;
  }

  // Producer: waits for the stage to be free, and returns the barrier that its loads signal.
  __device__ uint32_t acquire(uint32_t bytes) const {
    ptx::mbarrier_wait(empty(stage_), parity_ ^ 1);
    ptx::mbarrier_arrive_expect(full(stage_), bytes);
    return full(stage_);
  }

  // Producer: a block must not exit while a peer can still arrive on its barriers.
  __device__ void drain() {
    for (int s = 0; s < kTile.stages; ++s, advance()) {
      ptx::mbarrier_wait(empty(stage_), parity_ ^ 1);
    }
  }

  __device__ void wait_until_full() const { ptx::mbarrier_wait(full(stage_), parity_); }

  // Consumer warp: lane r tells block r.
  __device__ void release(uint32_t stage, int cluster_size) const {
    const int lane = threadIdx.x % kWarpThreads;
    if (lane < cluster_size) {
      ptx::mbarrier_arrive_in_cluster(ptx::cluster_address(empty(stage), lane));
    }
  }

 private:
  __device__ uint32_t full(uint32_t stage) const { return barriers_ + 8 * stage; }
  __device__ uint32_t empty(uint32_t stage) const { return full(kTile.stages + stage); }

  uint32_t stages_, barriers_;
  uint32_t stage_ = 0, parity_ = 0;
};

}  // namespace jaxgemm
