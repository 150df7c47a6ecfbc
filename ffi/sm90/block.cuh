// A block of any of Hopper's dense kernels, from its producer, its mainloop and its finisher.
// Grid:  persistent, in clusters that share one operand by multicast; or a cluster for each tile,
//        whose blocks share its K.
// Roles: warpgroup 0 loads; the one or two after it multiply and store.
// Edges: loaders fill them with zeros and the epilogue clips, so the mainloop has no masks.
#pragma once

#include "epilogue/tile.cuh"
#include "sm90/slice_sums.cuh"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

// The part of a block's walk that one consumer group takes.
template <TileConfig kTile, Walk BlockWalk>
class ConsumerSchedule {
 public:
  __device__ ConsumerSchedule(BlockWalk walk, uint32_t group)
      : walk_(ahead(walk, kAlternates ? group : 0)), group_(group) {}

  __device__ int first_slab() const { return kAlternates ? 0 : group_ * kTile.slabs(); }
  __device__ bool done() const { return walk_.done(); }
  __device__ Tile tile() const { return walk_.tile(); }
  // Once the tile's last stage is full, and before it is released.
  __device__ void next(const Pipeline& pipeline) {
    if constexpr (kTile.draws_items()) {
      walk_.item = uniform(
          lane_index() == 0 ? ptx::load_shared<uint32_t>(pipeline.previous_note_address()) : 0);
    } else {
      walk_.next(kAlternates ? kTile.consumer_groups() : 1);
    }
  }

  // Ping-pong mainloops must run in the order of their items: a barrier's parity tells only
  // neighbouring passes of the ring apart.
  __device__ void wait_for_turn(Pipeline& pipeline, uint32_t steps) const {
    if constexpr (kAlternates) {
      if (walk_.is_first()) return;
      pipeline.skip(kTile.has_uneven_depth() ? ahead(walk_, -1).tile().steps : steps);
      NamedBarriers<kTile>::turn(group_).sync();
    }
  }

  __device__ void pass_turn() const {
    if constexpr (kAlternates) {
      if (!ahead(walk_, 1).done()) NamedBarriers<kTile>::turn(group_ ^ 1).arrive();
    }
  }

 private:
  static constexpr bool kAlternates = kTile.schedule == Schedule::kPingPong;

  BlockWalk walk_;
  uint32_t group_;
};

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

template <TileConfig kTile, class Producer, class Mainloop, class Finisher = PlainFinisher>
struct BlockRoles : Roles<kTile, Producer> {
  static __device__ void after_set_up(const DenseParams& params, uint32_t warp) {
    prefetch_result_map(params.epilogue, warp);
  }

  template <class Params>
  static __device__ __forceinline__ void consume(const Params& params, Pipeline& pipeline,
                                                 Place place) {
    const TileOrder& order = params.order;
    const uint32_t warp = place.warp - kGroupWarps;
    Walk auto walk = start_walk<kTile>(params, place.rank);
    ConsumerSchedule<kTile, decltype(walk)> schedule(walk, warp / kGroupWarps);
    const uint32_t first_row = schedule.first_slab() * kPanel + warp % kGroupWarps * kWarpRows;
    const StageReleaser<kTile.loader> releaser(pipeline, order.multicast.size(), place.rank);
    Mainloop mainloop(params, {pipeline, schedule.first_slab()}, warp, releaser);
    TileEpilogue<kTile, typename Params::Writer> epilogue(
        params, {pipeline.ring() + params.stages.ring_bytes + warp * kWarpSlots * kSlotBytes},
        first_row);
    Accumulators<kTile> acc;
    Tile next;
    const auto send_for_scales = [&]() JAXGEMM_INLINE {
      if constexpr (kTile.arithmetic == Arithmetic::kFp8) mainloop.expect(next);
    };
    const auto move_on = [&]() JAXGEMM_INLINE {
      schedule.next(pipeline);
      if (!schedule.done()) next = schedule.tile(), send_for_scales();
    };
    // A table has no entry for an item past the last.
    if (!kTile.is_grouped() || !schedule.done()) next = schedule.tile();
    ptx::wait_for_previous_kernel();
    send_for_scales();
#pragma unroll 1
    while (!schedule.done()) {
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
      epilogue.prepare(tile);
      finisher.prepare(tile);
      mainloop.finish(acc);
      finisher.finish_slice(acc, tile);
      if constexpr (kTile.shares_k_between_blocks()) {
        if (__builtin_expect(order.split.reduction == Reduction::kCluster, 0)) {
          const ClusterSum<kTile> sum(params.stages, pipeline, order.cluster_blocks, place.rank,
                                      warp);
          if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.epilogue.m(),
                       finisher.adds_integers()))
            return;
          epilogue.load_first_vector(tile);  // for the columns that this block is left with
        }
      }
      serial.add_to_last_slice(acc);
      finisher.finish_sum(acc, tile);
      epilogue.run(acc, tile, schedule.done());
    }
    epilogue.finish();
  }
};

template <TileConfig kTile, class... Parts>
__device__ __forceinline__ void run_block(const auto& params) {
  run_roles<BlockRoles<kTile, Parts...>>(params);
}

}  // namespace jaxgemm
