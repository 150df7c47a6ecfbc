// A ring of shared-memory stages between the producer and the consumer warps.
// full[s]:  stage s has landed, the peers' multicast panels included.
// empty[s]: every warp that reads stage s, in every block that shares its panels, is done with it.
#pragma once

#include "device/stage_layout.h"
#include "device/thread_index.cuh"
#include "ptx/barrier.cuh"
#include "ptx/control.cuh"

namespace jaxgemm {

class Pipeline {
 public:
  __device__ Pipeline(const StageLayout& layout, uint32_t ring)
      : layout_(layout), ring_(ring), barriers_(ring + layout.shared_bytes - kBarrierBytes) {}

  // One thread in each of four warps calls this.
  __device__ void initialize(uint32_t warp, int full_arrivals, int empty_arrivals) const {
#pragma unroll
    for (uint32_t s = 0; s < kMaxStages; s += kGroupWarps) {
      ptx::mbarrier_init(full(warp + s), full_arrivals);
      ptx::mbarrier_init(empty(warp + s), empty_arrivals);
    }
    ptx::fence_mbarrier_init();
  }

  // Every warp calls this once, with the count of blocks that share panels. None may exit before:
  // a GPU allows that, but compute-sanitizer stalls on it.
  static __device__ void wait_until_initialized(int sharers) {
    ptx::block_sync();
    if (sharers > 1) {
      ptx::cluster_arrive_relaxed();
      ptx::cluster_wait();
    }
  }

  // The same for a warp that loads, which then also waits for what it will read. It does so as late
  // as it can, so that finding its first tile overlaps the set-up and the previous kernel.
  static __device__ __forceinline__ void wait_to_load(int sharers) {
    wait_until_initialized(sharers);
    ptx::wait_for_previous_kernel();
  }

  __device__ uint32_t stages() const { return layout_.stages.divisor(); }
  __device__ uint32_t ring() const { return ring_; }
  __device__ uint32_t stage() const { return stage_; }
  __device__ uint32_t offset() const { return stage_ * layout_.stage_bytes; }
  __device__ uint32_t a_address() const { return ring_ + offset(); }
  __device__ uint32_t b_address() const { return a_address() + layout_.b_offset; }
  __device__ uint32_t extra_address() const { return a_address() + layout_.extra_offset; }
  // A stage has two, so that once it is empty those of the next stages() steps are free too.
  __device__ uint32_t table_address(uint32_t steps_ahead = 0) const {
    uint32_t table = stage_ + parity_ * stages() + steps_ahead;
    if (steps_ahead > 0 && table >= 2 * stages()) table -= 2 * stages();
    return barriers_ - (table + 1) * layout_.table_bytes;
  }
  __device__ uint32_t full_barrier() const { return full(stage_); }
  __device__ uint32_t first_empty_barrier() const { return empty(0); }
  // Eight bytes that the producer may fill before it arrives on the stage's barrier.
  __device__ uint32_t note_address() const { return empty(kMaxStages + stage_); }
  __device__ uint32_t previous_note_address() const {
    return empty(kMaxStages + (stage_ > 0 ? stage_ : stages()) - 1);
  }
  __device__ uint32_t inbox_barrier(uint32_t warp) const { return empty(2 * kMaxStages + warp); }

  __device__ void advance() {
    if (++stage_ == stages()) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  // By no more than the ring holds.
  __device__ void advance(uint32_t count) {
    if ((stage_ += count) >= stages()) {
      stage_ -= stages();
      parity_ ^= 1;
    }
  }

  // After code in which lanes part ways, the compiler no longer knows that they agree on these.
  __device__ void make_uniform() {
    stage_ = uniform(stage_);
    parity_ = uniform(parity_);
  }

  // Steps over the stages of a tile that the other consumer group takes.
  __device__ void skip(uint32_t count) {
    const auto [passes, rest] = layout_.stages(count);
    stage_ += rest;
    parity_ ^= (passes + (stage_ >= stages())) & 1;
    if (stage_ >= stages()) stage_ -= stages();
  }

  __device__ void wait_until_empty() const { ptx::mbarrier_wait(empty(stage_), parity_ ^ 1); }
  __device__ void wait_until_full() const { ptx::mbarrier_wait(full(stage_), parity_); }

  // For the producer: a block must not exit while a peer can still arrive on its barriers.
  __device__ void drain() {
#pragma unroll 1
    for (uint32_t s = 0; s < stages(); ++s, advance()) wait_until_empty();
  }

 private:
  __device__ uint32_t full(uint32_t stage) const { return barriers_ + 8 * stage; }
  __device__ uint32_t empty(uint32_t stage) const { return full(kMaxStages + stage); }

  const StageLayout& layout_;
  uint32_t ring_, barriers_;
  uint32_t stage_ = 0, parity_ = 0;
};

// How a consumer warp hands a stage back: lane r tells the r-th block that shares panels.
template <Loader kLoader>
class StageReleaser {
 public:
  static constexpr int kArrivals = kGroupWarps;  // of one group, on each barrier

  __device__ StageReleaser(const Pipeline& pipeline, uint32_t sharers, uint32_t rank)
      : barriers_(ptx::cluster_address(pipeline.first_empty_barrier(),
                                       sharers > 1 ? lane_index() % 2 : rank)),
        signals_(lane_index() < sharers) {}

  __device__ void release(uint32_t stage) const {
    if (signals_) ptx::mbarrier_arrive_in_cluster(barriers_ + 8 * stage);
  }

 private:
  uint32_t barriers_;
  bool signals_;
};

// Panels that threads fill are not shared, and each thread arrives for itself.
template <Loader kLoader>
  requires(kLoader != Loader::kTma)
class StageReleaser<kLoader> {
 public:
  static constexpr int kArrivals = kGroupThreads;

  __device__ StageReleaser(const Pipeline& pipeline, uint32_t, uint32_t)
      : barriers_(pipeline.first_empty_barrier()) {}

  __device__ void release(uint32_t stage) const { ptx::mbarrier_arrive(barriers_ + 8 * stage); }

 private:
  uint32_t barriers_;
};

}  // namespace jaxgemm
