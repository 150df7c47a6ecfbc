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

#include "core/entry_points.h"
#include "epilogue/transposed_tile.cuh"
#include "sm90/mixed/any_widener.cuh"
#include "sm90/mixed/instances.h"
#include "sm90/mixed/loader.cuh"
#include "sm90/mixed/mainloop.cuh"
#include "sm90/mixed/packed_widener.cuh"
#include "sm90/slice_sums.cuh"

namespace jaxgemm {

// The SumScale of a thread's two rows.
struct RowScales {
  const MixedParams& params;
  uint32_t member, batch, row;

  __device__ int64_t index(uint32_t neighbour) const {
    const SumScale& scale = params.sum_scale;
    return scale.source.outer.offset(params.loader.outer(batch)) + scale.index(row + neighbour);
  }

  __device__ void prefetch(bool is_due_soon) const {
    const ScaleSource& scale = params.sum_scale.source;
    if (!scale.tensor.present) return;
    const uintptr_t own = scale.tensor.address_of(member) + (index(0) << scale.element_shift);
    is_due_soon ? ptx::prefetch_to_l1(own) : ptx::prefetch_to_l2(own);
  }

  __device__ float2 load() const {
    const TwinnedTensor& scale = params.sum_scale.source.tensor;
    if (!scale.present) return {1, 1};
    return {load_scale(scale.address_of(member), scale.dtype, index(0)),
            load_scale(scale.address_of(member), scale.dtype, index(1))};
  }
};

template <MixedConfig kConfig, DType kType>
struct MixedRoles : Roles<kConfig.tile(), MixedLoader<kConfig, kType>> {
  static constexpr int kConsumerGroups = kConfig.threads() / kGroupThreads - 1;

  static __device__ const TileOrder& order(const MixedParams& params) { return params.order.tiles; }
  static __device__ bool is_grouped(const MixedParams& params) { return params.order.grouped; }
  static __device__ bool is_idle(const MixedParams& params) {
    return ptx::cluster_index() >= params.order.groups.items();
  }
  // Where threads fill a stage, each that touches it arrives, or compute-sanitizer sees a race.
  static __device__ int empty_arrivals(const MixedParams& params, int sharers) {
    return kTeamWarps * (sharers + params.loader.stages_by_hand * kWarpThreads);
  }
  static __device__ void before_set_up(const MixedParams& params, uint32_t warp) {
    if (warp == kGroupWarps && params.order.gated && ptx::elect_one())
      MixedRoles::Producer::prefetch_maps(params.loader, 1);
  }
  static __device__ __forceinline__ void consume(const MixedParams& params, Pipeline& pipeline,
                                                 Place place) {
    using Widener = std::conditional_t<kConfig.widening == Widening::kAny,
                                       AnyWidener<kConfig, kType>, PackedWidener<kConfig, kType>>;
    using Epilogue = TransposedEpilogue<kConfig.tile(), kConfig.column_unit()>;
    const MixedOrder& order = params.order;
    const uint32_t warp = (place.warp - kGroupWarps) % kTeamWarps;
    const uint32_t team = kConfig.teams() > 1 ? (place.warp - kGroupWarps) / kTeamWarps : 0;
    MixedMainloop<kConfig, kType, Widener> mainloop(
        params.loader, pipeline, warp,
        {pipeline, static_cast<uint32_t>(order.tiles.multicast.size()), place.rank});
    Accumulators<kConfig.tile()> acc;
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (MixedWalk walk(order, ptx::cluster_index(), place.rank); !walk.done(); walk.next()) {
      Tile tile = walk.tile();
      // A group's tile is loaded, and would otherwise take registers in each thread.
      if constexpr (kConfig.reads_own_scales()) {
        for (uint32_t* part : {&tile.row, &tile.column, &tile.batch, &tile.ragged.end})
          *part = uniform(*part);
      }
      if (kConfig.is_skinny()) tile.columns = order.tiles.tile_n;
      const Epilogue early(params.epilogue, tile, warp);
      RowScales row_scales{params, tile.member, tile.batch, early.row()};
      // A skinny tile waits for its first stage anyway, but only some have registers to spare.
      constexpr bool kLoadsScalesEarly = kConfig.is_skinny() && !kConfig.reads_own_scales();
      float2 scales;
      if (kLoadsScalesEarly) {
        scales = row_scales.load();
      } else {
        row_scales.prefetch(kConfig.is_skinny());
      }
      if (kConfig.is_skinny()) early.prefetch(tile);
      mainloop.run(acc, pipeline, tile, team);
      if constexpr (kConfig.teams() > 1) {
        add_teams(acc, tile.columns, pipeline.ring() + params.stages.ring_bytes, team, warp);
        if (team > 0) continue;
      }
      const Epilogue epilogue(params.epilogue, tile, warp);
      row_scales.row = epilogue.row();
      if (!kLoadsScalesEarly) scales = row_scales.load();
      // Each slice of K is scaled before it is added to another, wherever that happens.
      if (params.sum_scale.is_present()) epilogue.combine_rows(acc, scales, Multiply{});
      if (order.tiles.split.reduction == Reduction::kCluster) {
        tile.columns = min_of(
            tile.columns, round_up<uint32_t>(order.tiles.n - tile.column, kConfig.column_unit()));
        const ClusterSum<kConfig.tile(), kConfig.column_unit()> sum(
            params.stages, pipeline, order.tiles.cluster_blocks, place.rank, warp);
        if (!sum.run(acc, tile, tile.row + warp * kWarpRows < params.epilogue.tile_rows())) return;
      }
      epilogue.run(acc, tile, mainloop.sum_divisor());
      __syncwarp();
    }
  }
};

template <DType kType, int kWidest, int kStageSteps, Widening kWidening, Scaling kScaling>
__global__ void __launch_bounds__(
    (MixedConfig{kWidest, kStageSteps, kWidening, kScaling}.threads()), 1)
    sm90_mixed(const __grid_constant__ MixedParams params) {
  constexpr MixedConfig kConfig{kWidest, kStageSteps, kWidening, kScaling};
  using Own = MixedRoles<kConfig, kType>;
  if (threadIdx.x == kConfig.threads() - 1) Own::Producer::prefetch_maps(params.loader, 0);
  run_roles<Own>(params);
}

struct MixedKernels {
  static constexpr int kInstances = std::size(kMixedInstances), kCount = 2 * kInstances;

  template <int kIndex>
  static void enter() {
    constexpr DType kType = kIndex / kInstances ? DType::kBF16 : DType::kF16;
    constexpr MixedConfig kConfig = kMixedInstances[kIndex % kInstances];
    enter_kernel(
        {"mixed", kIndex % kInstances, kType},
        sm90_mixed<kType, kConfig.widest, kConfig.stage_steps, kConfig.widening, kConfig.scaling>);
  }
};

}  // namespace jaxgemm
