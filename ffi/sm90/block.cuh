// A block of any of Hopper's dense kernels, from its producer, its mainloop and its finisher.
// Grid:  persistent, in clusters that share one operand by multicast; or a cluster for each tile,
//        whose blocks share its K.
// Roles: warpgroup 0 loads; the one or two after it multiply and store.
// Edges: loaders fill them with zeros and the epilogue clips, so the mainloop has no masks.
#pragma once

#include "device/early_start.cuh"
#include "epilogue/epilogue.cuh"
#include "sm90/cluster_sum.cuh"
#include "sm90/consumer_schedule.cuh"
#include "sm90/finisher.cuh"
#include "sm90/serial_sum.cuh"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

// For a group that has no rows in a tile. `at_last()` runs before the last stage goes back.
template <class AtLast>
__device__ __forceinline__ void hand_back_stages(Pipeline& pipeline,
                                                 const StageReleaser<Loader::kTma>& releaser,
                                                 uint32_t steps, AtLast at_last) {
#pragma unroll 1
  do {
    pipeline.wait_until_full();
    const uint32_t stage = pipeline.stage();
    pipeline.advance();
    if (--steps == 0) at_last();
    __syncwarp();
    releaser.release(stage);
  } while (steps > 0);
}

template <TileConfig kTile, class Mainloop, class Finisher, class Params>
__device__ __forceinline__ void consume(const Params& params, Pipeline& pipeline, Place place) {
  const TileOrder& order = params.order;
  const uint32_t warp = place.warp - kGroupWarps;
  ConsumerSchedule<kTile> schedule(params, ptx::cluster_index(), warp / kGroupWarps);
  const uint32_t first_row = schedule.first_slab() * kPanel + warp % kGroupWarps * kWarpRows;
  const StageReleaser<kTile.loader> releaser(pipeline, order.multicast.size(), place.rank);
  Mainloop mainloop(params, {pipeline, schedule.first_slab()}, warp, releaser);
  Epilogue<kTile> epilogue(
      params, {pipeline.ring() + params.stages.ring_bytes + warp * kWarpSlots * kSlotBytes},
      first_row);
  Accumulators<kTile> acc;
  Tile next;
  const auto find_next = [&]() JAXGEMM_INLINE {
    next = find_tile<kTile>(params, schedule.item(), place.rank);
  };
  const auto send_for_scales = [&]() JAXGEMM_INLINE {
    if constexpr (kTile.arithmetic == Arithmetic::kFp8) mainloop.expect(next);
  };
  const auto move_on = [&]() JAXGEMM_INLINE {
    schedule.next_item(pipeline);
    if (schedule.has_item()) find_next(), send_for_scales();
  };
  // A table has no entry for an item past the last.
  if (!kTile.is_grouped() || schedule.has_item()) find_next();
  ptx::wait_for_previous_kernel();
  send_for_scales();
#pragma unroll 1
  while (schedule.has_item()) {
    Tile tile = next;
    if constexpr (kTile.skips_empty_slabs()) {
      if (tile.row + schedule.first_slab() * kPanel >= tile.ragged.end) {
        hand_back_stages(pipeline, releaser, tile.steps, move_on);
        continue;
      }
    }
    const Tile sums = tile.of_sums(is_gated<kTile>(params.loader));
    epilogue.prefetch(tile);
    Finisher finisher(params, tile, first_row);
    schedule.wait_for_turn(pipeline, tile.steps);
    SerialSum<kTile> serial;
    const uint32_t steps =
        serial.sum_leading_slices(acc, tile.steps, order.split.slice_steps, [&](uint32_t slice) {
          mainloop.start(acc, pipeline, slice, sums, [](uint32_t) {});
          mainloop.finish(acc);
        });
    mainloop.start(acc, pipeline, steps, sums,
                   [&](uint32_t step) { epilogue.continue_storing(step); });
    schedule.pass_turn();
    move_on();
    const LinearCombination linear = epilogue.prepare(tile);
    finisher.prepare(tile);
    mainloop.finish(acc);
    finisher.finish_slice(acc, tile);
    if constexpr (kTile.shares_k_between_blocks()) {
      if (order.split.reduction == Reduction::kCluster) {
        const ClusterSum<kTile> sum(params.stages, pipeline, order.cluster_blocks, place.rank,
                                    warp);
        if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.epilogue.m(),
                     finisher.adds_integers()))
          return;
        epilogue.load_bias(tile);  // for the columns that this block is left with
      }
    }
    serial.add_to_last_slice(acc);
    finisher.finish_sum(acc, tile);
    epilogue.store(acc, tile, linear);
  }
  epilogue.finish();
}

// Consumer warps call `consume(pipeline, place)`.
template <TileConfig kTile, class Producer, class Params, class Consume>
__device__ __forceinline__ void run_roles(const Params& params, Consume consume) {
  // Three warpgroups start with 168 registers a thread, and two with 128. The producer gives up
  // what it can spare.
  constexpr bool kMovesRegisters = kTile.consumer_groups() == 2 || kTile.wants_k_major();
  constexpr int kConsumerRegisters = kTile.consumer_groups() == 2
                                         ? (3 * 168 - Producer::kRegisters) / 2
                                         : 2 * 128 - Producer::kRegisters;

  extern __shared__ __align__(1024) uint8_t shared[];
  const uint32_t ring = ptx::shared_address(shared);
  const Place place{uniform(ptx::cluster_rank()), uniform(threadIdx.x / kWarpThreads)};
  const int sharers = params.order.multicast.size();
  Pipeline pipeline(params.stages, ring);

  let_slice_sum_start(params.order.split);
  if constexpr (kTile.is_grouped()) {
    ptx::wait_for_previous_kernel();  // which makes the table
    if (ptx::cluster_index() >= item_count<kTile>(params)) return;
  }
  if (place.warp < kGroupWarps) {
    if constexpr (kMovesRegisters) ptx::shrink_registers<Producer::kRegisters>();
    Producer::run(params, pipeline, place);
  } else {
    // A small product is mostly latency, so these warps set up while the producer finds its tile.
    const uint32_t warp = place.warp - kGroupWarps;
    if (warp < kGroupWarps && ptx::elect_one()) {
      if (warp == 0) Producer::prefetch_maps(params);
      pipeline.initialize(
          warp, Producer::full_arrivals(params),
          sharers * kTile.groups_per_tile() * StageReleaser<kTile.loader>::kArrivals);
    }
    Pipeline::wait_until_initialized(sharers);
    if (!kTile.swaps_operands && warp == 0 && params.epilogue.d_alignment == kVectorBytes &&
        ptx::elect_one()) {
      ptx::prefetch_tensor_map(params.epilogue.maps[0]);
    }
    if constexpr (kMovesRegisters) ptx::grow_registers<kConsumerRegisters>();
    consume(pipeline, place);
  }
}

template <TileConfig kTile, class Producer, class Mainloop, class Finisher = PlainFinisher,
          class Params>
__device__ __forceinline__ void run_block(const Params& params) {
  run_roles<kTile, Producer>(params, [&](Pipeline& pipeline, Place place) JAXGEMM_INLINE {
    consume<kTile, Mainloop, Finisher>(params, pipeline, place);
  });
}

}  // namespace jaxgemm
