// A product of 16-bit A and B, accumulated in f32, with its whole epilogue.
// Grid:  persistent, in clusters that share one operand by multicast; or a cluster for each tile,
//        whose blocks share its K.
// Roles: warpgroup 0 loads; the one or two after it multiply and store.
// Needs: sm_90a; A, B and D with a unit stride; the TMA loader, A and B aligned to 16 bytes.
// Edges: loaders fill them with zeros and the epilogue clips, so the mainloop has no masks.
#pragma once

#include <type_traits>
#include <utility>

#include "blocks/cluster_sum.cuh"
#include "blocks/consumer_schedule.cuh"
#include "blocks/epilogue.cuh"
#include "blocks/realigning_loader.cuh"
#include "blocks/serial_sum.cuh"
#include "blocks/tma_loader.cuh"
#include "blocks/wgmma_mainloop.cuh"
#include "kernels/instances.h"
#include "kernels/sm90_dense.h"

namespace jaxgemm {

template <TileConfig kTile, DType kType, Major kAMajor, Major kBMajor>
__device__ __forceinline__ void consume(const DenseParams& params, Pipeline& pipeline,
                                        Place place) {
  const TileOrder& order = params.order;
  const uint32_t warp = place.warp - kGroupWarps;
  ConsumerSchedule<kTile> schedule(order, ptx::cluster_index(), warp / kGroupWarps);
  WgmmaMainloop<kTile, kType, kAMajor, kBMajor> mainloop(
      pipeline, schedule.first_slab(), {params.loader, warp},
      {pipeline, static_cast<uint32_t>(order.multicast.size()), place.rank});
  Epilogue<kTile> epilogue(
      params.epilogue,
      {pipeline.ring() + params.stages.ring_bytes + warp * kWarpSlots * kSlotBytes},
      schedule.first_slab() * kPanel + warp % kGroupWarps * kWarpRows);
  Accumulators<kTile> acc;
  Tile next = order.tile(schedule.item(), place.rank);
  ptx::wait_for_previous_kernel();
#pragma unroll 1
  while (schedule.has_item()) {
    Tile tile = next;
    const Tile sums = tile.of_sums(params.loader.gated);
    epilogue.prefetch(tile);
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
    schedule.next_item();
    if (schedule.has_item()) next = order.tile(schedule.item(), place.rank);
    const LinearCombination linear = epilogue.prepare(tile);
    mainloop.finish(acc);
    if constexpr (kTile.shares_k_between_blocks()) {
      if (order.split.reduction == Reduction::kCluster) {
        const ClusterSum<kTile> sum(params.stages, pipeline, order.cluster_blocks, place.rank,
                                    warp);
        if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.epilogue.m())) return;
        epilogue.load_bias(tile);  // for the columns that this block is left with
      }
    }
    serial.add_to_last_slice(acc);
    epilogue.store(acc, tile, linear);
  }
  epilogue.finish();
}

template <DType kType, Major kAMajor, Major kBMajor, int kM, int kN, Schedule kSchedule,
          Loader kLoader>
__global__ void __launch_bounds__((TileConfig{kM, kN, kSchedule, kLoader}.threads()),
                                  (TileConfig{kM, kN, kSchedule, kLoader}.most_blocks_per_sm()))
    sm90_wgmma(const __grid_constant__ DenseParams params) {
  constexpr TileConfig kTile{kM, kN, kSchedule, kLoader};
  using Producer = std::conditional_t<kLoader == Loader::kTma, TmaLoader<kTile, kAMajor, kBMajor>,
                                      RealigningLoader<kTile, kAMajor, kBMajor>>;
  // Three warpgroups start with 168 registers a thread. The producer gives up what it can spare.
  constexpr bool kMovesRegisters = kTile.consumer_groups() == 2;
  constexpr int kConsumerRegisters = (3 * 168 - Producer::kRegisters) / 2;

  extern __shared__ __align__(1024) uint8_t shared[];
  const uint32_t ring = ptx::shared_address(shared);
  const Place place{uniform(ptx::cluster_rank()), uniform(threadIdx.x / kWarpThreads)};
  const int sharers = params.order.multicast.size();
  Pipeline pipeline(params.stages, ring);

  ptx::let_next_kernel_start();
  if (place.warp < kGroupWarps) {
    if constexpr (kMovesRegisters) ptx::shrink_registers<Producer::kRegisters>();
    Producer::run(params.loader, params.order, pipeline, place);
  } else {
    // A small product is mostly latency, so these warps set up while the producer finds its tile.
    const uint32_t warp = place.warp - kGroupWarps;
    if (warp < kGroupWarps && ptx::elect_one()) {
      if (warp == 0) Producer::prefetch_maps(params.loader);
      pipeline.initialize(warp, Producer::kFullArrivals,
                          sharers * kTile.groups_per_tile() * StageReleaser<kLoader>::kArrivals);
    }
    Pipeline::wait_until_initialized(sharers);
    if (warp == 0 && params.epilogue.d_alignment == kVectorBytes && ptx::elect_one()) {
      ptx::prefetch_tensor_map(params.epilogue.maps[0]);
    }
    if constexpr (kMovesRegisters) ptx::grow_registers<kConsumerRegisters>();
    consume<kTile, kType, kAMajor, kBMajor>(params, pipeline, place);
  }
}

template <DType kType, Major kAMajor, Major kBMajor, size_t... kIndex>
const void* sm90_dense_instance(int instance, std::index_sequence<kIndex...>) {
  const void* const entries[] = {reinterpret_cast<const void*>(
      &sm90_wgmma<kType, kAMajor, kBMajor, kDenseInstances[kIndex].m,
                  kDenseInstances[kIndex].widest, kDenseInstances[kIndex].schedule,
                  kDenseInstances[kIndex].loader>)...};
  return entries[instance];
}

template <DType kType>
const void* sm90_dense_entry(const KernelSpec& kernel) {
  using enum Major;
  constexpr auto kAll = std::make_index_sequence<std::size(kDenseInstances)>{};
  const int i = kernel.instance;
  if (kernel.a_major == kK) {
    return kernel.b_major == kK ? sm90_dense_instance<kType, kK, kK>(i, kAll)
                                : sm90_dense_instance<kType, kK, kMN>(i, kAll);
  }
  return kernel.b_major == kK ? sm90_dense_instance<kType, kMN, kK>(i, kAll)
                              : sm90_dense_instance<kType, kMN, kMN>(i, kAll);
}

}  // namespace jaxgemm
