// The loop over K, through a ring of two or more stages, with one barrier a stage.
//
// While a stage is multiplied, the loaders refill the one before it. Each step of a warp reads the
// fragments of the next, so the barrier comes before a stage's last step: by then every warp has
// read all of this stage, and the next one has landed.
#pragma once

#include "device/unroll.cuh"
#include "portable/params.h"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"

namespace jaxgemm {

// Where a thread's warp stands in its tile, and in a stage's K.
template <ThreadblockConfig kConfig>
struct WarpPlace {
  static constexpr int kColumns = kConfig.warp_columns(), kSlices = kConfig.warp_slices();
  static constexpr int kM = kConfig.warp.m, kN = kConfig.warp.n;

  uint32_t index = ptx::fresh_thread_index() / kWarpThreads;
  uint32_t slice = index % kSlices;
  uint32_t row = index / kSlices / kColumns * kM, column = index / kSlices % kColumns * kN;
};

template <ThreadblockConfig kConfig>
class Ring {
 public:
  __device__ Ring(const ThreadblockMemory& memory, uint32_t first)
      : memory_(memory),
        first_(first),
        stages_(kConfig.most_stages() > 2 ? ptx::fresh(memory.stages) : 2) {}

  __device__ uint32_t first() const { return first_; }
  __device__ uint32_t last() const { return first_ + (stages_ - 1) * stage_bytes(); }
  __device__ uint32_t after(uint32_t stage) const {
    return stage == last() ? first_ : stage + stage_bytes();
  }

  __device__ void end_stage() const {
    if constexpr (kConfig.is_multistage()) ptx::copy_async_commit();
  }
  __device__ void wait_for_oldest_stage() const {
    if constexpr (kConfig.is_multistage()) {
      static_assert(kConfig.most_stages() == 4);
      ptx::copy_async_wait<2>();
      if (stages_ < 4) {
        ptx::copy_async_wait<1>();
        if (stages_ < 3) ptx::copy_async_wait<0>();
      }
    }
    __syncthreads();
  }
  // After this its memory is free for other uses.
  __device__ void drain() const {
    if constexpr (kConfig.is_multistage()) ptx::copy_async_wait<0>();
    __syncthreads();
  }

 private:
  __device__ uint32_t stage_bytes() const {
    return kConfig.widens_in_registers() ? memory_.stage_bytes : kConfig.scales_offset();
  }

  const ThreadblockMemory& memory_;
  uint32_t first_, stages_;
};

// Stages past the end of K are loaded as zeros, and are not multiplied.
template <ThreadblockConfig kConfig, class Warp, class Rows, class Columns>
__device__ __forceinline__ void run_mainloop(const Ring<kConfig>& ring, const FlatK& flat,
                                             const Span& range, Warp warp, Rows rows,
                                             Columns columns) {
  constexpr int kSteps = Warp::kSteps;
  static_assert(kSteps > 2 || !Columns::kIsAsync);
  static_assert(kSteps % 2 == 0, "a stage must start with the first set of fragments");

  const auto locate = [&](uint32_t k) {
    // A narrow operand has one contracted axis.
    return kConfig.codes == Codes::kNone ? flat.position(k, range)
                                         : FlatK::Position{0, k, static_cast<int>(range.end - k)};
  };
  uint32_t loading = ring.first(), loading_k = range.begin;
  // Stages that end by here are each a plain step on from the one before.
  uint32_t steady_end = 0;
  const auto keep_aim = [&](bool is_first) JAXGEMM_INLINE {
    if constexpr (Columns::kIsAsync) {
      if (loading_k + kConfig.depth <= steady_end) return;
      const uint32_t run_end = loading_k + locate(loading_k).left;
      // Steps can also pass the end of the range, unless that cuts a chunk.
      const bool ends_evenly = run_end == range.end && (run_end - loading_k) % kVectorBytes == 0;
      steady_end = ends_evenly ? UINT32_MAX : run_end;
      if constexpr (Rows::kIsAsync) {
        if (!rows.aim(loading, loading_k, locate, is_first)) steady_end = 0;
      }
      if (!columns.aim(loading, loading_k, locate, is_first)) steady_end = 0;
    }
  };
  const auto finish_loading = [&]() JAXGEMM_INLINE {
    if constexpr (!Rows::kIsAsync) rows.finish(loading, loading_k, locate);
    if constexpr (!Columns::kIsAsync) columns.finish(loading, loading_k, locate);
    ring.end_stage();
    loading = ring.after(loading);
    loading_k += kConfig.depth;
  };
  // A load into registers needs no free stage, and all the time that it can get.
  const auto start_into_registers = [&]() JAXGEMM_INLINE {
    if constexpr (!Rows::kIsAsync) rows.start(loading, loading_k, locate);
    if constexpr (!Columns::kIsAsync) columns.start(loading, loading_k, locate);
  };
#pragma unroll 1
  do {
    keep_aim(loading_k == range.begin);
    rows.start(loading, loading_k, locate);
    columns.start(loading, loading_k, locate);
    finish_loading();
  } while (loading != ring.last());
  start_into_registers();
  ring.wait_for_oldest_stage();

  uint32_t stage = ring.first();
  warp.template read<0>(stage);
  const auto multiply_stage = [&]() JAXGEMM_INLINE {
    for_constants<kSteps>([&](auto step) JAXGEMM_INLINE {
      if constexpr (step == kSteps - 1) {
        finish_loading();
        start_into_registers();
        ring.wait_for_oldest_stage();
        stage = ring.after(stage);
      }
      warp.template read<(step + 1) % kSteps>(stage);
      // Spread out, the copies hold up fewer matrix loads. Codes leave no registers for that.
      if constexpr (Columns::kIsAsync && kConfig.codes == Codes::kNone && step < kSteps - 1) {
        rows.template start<step, kSteps - 1>(loading, loading_k, locate);
        columns.template start<step, kSteps - 1>(loading, loading_k, locate);
      } else if constexpr (kConfig.codes != Codes::kNone) {
        if constexpr (Rows::kIsAsync && step == 0) rows.start(loading, loading_k, locate);
        if constexpr (Columns::kIsAsync && step == 1) columns.start(loading, loading_k, locate);
      }
      warp.template multiply<step>();
    });
  };
  if constexpr (kConfig.has_steady_loop()) {
    const uint32_t loading_end = range.end + (loading_k - range.begin);
#pragma unroll 1
    while (loading_k < loading_end) {
      keep_aim(false);
      // Tensor cores hide little of a warp's other work, so this loop has the least of it.
      const uint32_t own_end = max(steady_end, kConfig.depth) - kConfig.depth + 1;
      const uint32_t end = min(loading_end, ptx::least_in_warp(own_end));
#pragma unroll 1
      do {
        multiply_stage();
      } while (loading_k < end);
    }
  } else {
#pragma unroll 1
    for (int left = range.end - range.begin; left > 0; left -= kConfig.depth) {
      keep_aim(false);
      multiply_stage();
    }
  }
  if constexpr (kConfig.widens_in_registers()) warp.finish();
  ring.drain();
}

}  // namespace jaxgemm
