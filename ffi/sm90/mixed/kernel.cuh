// A product with its whole epilogue, where one of A and B is narrow and the other 16-bit.
// Tile:  128 along the narrow operand's free axis, by up to 256 along the wide one's.
// Grid:  persistent, in clusters that share the wide operand; or a cluster for each tile, whose
//        blocks share its K.
// Roles: warpgroup 0 loads; 1 and 2 widen 64 rows each in registers, multiply and store. For
//        decoding, 3 and 4 are a second such team, which takes every other stage.
// Needs: sm_90a; A, B and D with a unit stride. Any alignment.
// Edges: the loader fills them with zeros and the epilogue clips.
#pragma once

#include <type_traits>
#include <utility>

#include "api/instances.h"
#include "device/early_start.cuh"
#include "epilogue/mixed_epilogue.cuh"
#include "sm90/cluster_sum.cuh"
#include "sm90/mixed/any_widener.cuh"
#include "sm90/mixed/kernel.h"
#include "sm90/mixed/loader.cuh"
#include "sm90/mixed/mainloop.cuh"
#include "sm90/mixed/packed_widener.cuh"
#include "sm90/team_sum.cuh"

namespace jaxgemm {

template <MixedConfig kConfig, DType kType>
__device__ __forceinline__ void consume_mixed(const MixedParams& params, Pipeline& pipeline,
                                              Place place) {
  using Widener = std::conditional_t<kConfig.widening == Widening::kAny, AnyWidener<kConfig, kType>,
                                     PackedWidener<kConfig, kType>>;
  const MixedOrder& order = params.order;
  const uint32_t warp = (place.warp - kGroupWarps) % kTeamWarps;
  const uint32_t team = kConfig.teams() > 1 ? (place.warp - kGroupWarps) / kTeamWarps : 0;
  MixedMainloop<kConfig, kType, Widener> mainloop(
      params.loader, pipeline, warp,
      {pipeline, static_cast<uint32_t>(order.tiles.multicast.size()), place.rank});
  Accumulators<kConfig.tile()> acc;
  ptx::wait_for_previous_kernel();
#pragma unroll 1
  for (uint32_t cluster = ptx::cluster_index(), end = order.turns_end(cluster),
                turn = order.first_turn(cluster);
       turn < end; turn = order.after(turn)) {
    const uint32_t member = order.member(turn);
    Tile tile = order.tile(turn, place.rank);
    // A group's tile is loaded, and would otherwise take registers in each thread.
    if constexpr (kConfig.reads_own_scales()) {
      for (uint32_t* part : {&tile.row, &tile.column, &tile.batch, &tile.ragged.end})
        *part = uniform(*part);
    }
    if (kConfig.is_skinny()) tile.columns = order.tiles.tile_n;
    const MixedEpilogue<kConfig> epilogue(params.epilogue, tile, member, warp);
    // A skinny tile waits for its first stage anyway, but only some have registers to spare.
    constexpr bool kLoadsScalesEarly = kConfig.is_skinny() && !kConfig.reads_own_scales();
    float2 scales;
    if (kLoadsScalesEarly) {
      scales = epilogue.load_scales();
    } else {
      epilogue.prefetch_scales();
    }
    if (kConfig.is_skinny()) epilogue.prefetch_addends(tile);
    mainloop.run(acc, pipeline, tile, member, team);
    if constexpr (kConfig.teams() > 1) {
      add_teams<kConfig>(acc, tile.columns, pipeline.ring() + params.stages.ring_bytes, team, warp);
      if (team > 0) continue;
    }
    if (!kLoadsScalesEarly) scales = epilogue.load_scales();
    if (params.epilogue.scale.tensor.present) epilogue.scale_rows(acc, scales);
    if (order.tiles.split.reduction == Reduction::kCluster) {
      tile.columns = min_of(tile.columns,
                            round_up<uint32_t>(order.tiles.n - tile.column, kConfig.column_unit()));
      const ClusterSum<kConfig.tile(), kConfig.column_unit()> sum(
          params.stages, pipeline, order.tiles.cluster_blocks, place.rank, warp);
      if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.epilogue.tile_rows())) return;
    }
    epilogue.store(acc, tile, IntegerCodes<kType>::sum_factor(params.loader.code_type));
    __syncwarp();
  }
}

template <DType kType, int kWidest, int kStageSteps, Widening kWidening, Scaling kScaling>
__global__ void __launch_bounds__(
    (MixedConfig{kWidest, kStageSteps, kWidening, kScaling}.threads()), 1)
    sm90_mixed(const __grid_constant__ MixedParams params) {
  constexpr MixedConfig kConfig{kWidest, kStageSteps, kWidening, kScaling};
  using Producer = MixedLoader<kConfig, kType>;
  // The warpgroups start with equal shares of an SM's registers. The producer gives up what it can.
  constexpr int kGroups = kConfig.threads() / kGroupThreads, kShare = 512 / kGroups / 8 * 8;
  constexpr int kConsumerRegisters =
      (kGroups * kShare - Producer::kRegisters) / (kGroups - 1) / 8 * 8;

  if (threadIdx.x == kConfig.threads() - 1) Producer::prefetch_maps(params.loader, 0);
  extern __shared__ __align__(1024) uint8_t shared[];
  const Place place{uniform(ptx::cluster_rank()), uniform(threadIdx.x / kWarpThreads)};
  const int sharers = params.order.tiles.multicast.size();
  Pipeline pipeline(params.stages, ptx::shared_address(shared));

  let_slice_sum_start(params.order.tiles.split);
  if (__builtin_expect(params.order.grouped, 0)) {
    ptx::wait_for_previous_kernel();  // which makes the table
    if (ptx::cluster_index() >= params.order.groups.items()) return;
  }
  if (place.warp < kGroupWarps) {
    ptx::shrink_registers<Producer::kRegisters>();
    Producer::run(params.loader, params.order, pipeline, place);
  } else {
    const uint32_t warp = place.warp - kGroupWarps;
    if (warp == kGroupWarps && params.order.gated && ptx::elect_one())
      Producer::prefetch_maps(params.loader, 1);
    if (warp < kGroupWarps && ptx::elect_one()) {
      pipeline.initialize(warp, Producer::full_arrivals(params.loader),
                          Producer::empty_arrivals(params.loader, sharers));
    }
    Pipeline::wait_until_initialized(sharers);
    ptx::grow_registers<kConsumerRegisters>();
    consume_mixed<kConfig, kType>(params, pipeline, place);
  }
}

template <DType kType, size_t... kIndex>
const void* sm90_mixed_instance(int instance, std::index_sequence<kIndex...>) {
  const void* const entries[] = {reinterpret_cast<const void*>(
      &sm90_mixed<kType, kMixedInstances[kIndex].widest, kMixedInstances[kIndex].stage_steps,
                  kMixedInstances[kIndex].widening, kMixedInstances[kIndex].scaling>)...};
  return entries[instance];
}

template <DType kType>
const void* sm90_mixed_entry(const KernelSpec& kernel) {
  return sm90_mixed_instance<kType>(kernel.instance,
                                    std::make_index_sequence<std::size(kMixedInstances)>{});
}

}  // namespace jaxgemm
