// The producer of a mixed-input kernel. Its first warp fetches what TMA can. The other three take
// the stages in turn, fill the table of scales, and copy any operand that is misaligned.
#pragma once

#include "ptx/tma.cuh"
#include "sm90/mixed/scale_stager.cuh"
#include "sm90/roles.cuh"

namespace jaxgemm {

// One warp puts a box of a misaligned operand where TMA would, with zeros past its edges.
class BoxCopier {
 public:
  __device__ BoxCopier(const Box& box, const BitRows& rows, uint32_t member,
                       const OuterIndex& outer, Box::Corner corner)
      : box_(box), pitch_(rows.pitch) {
    const int64_t into_row = int64_t{corner.inner} * rows.unit;
    first_bit_ = rows.first[member] + rows.outer.offset(outer) + corner.row * rows.pitch + into_row;
    bits_left_ = max(int64_t{0}, min(rows.length - into_row, int64_t{8 * kSwizzleBytes}));
    live_rows_ = corner.row < rows.count && bits_left_ > 0
                     ? min_of(rows.count - corner.row, uint32_t{box.rows})
                     : 0;
  }

  __device__ void prefetch() const {
#pragma unroll 1
    for (uint32_t row = lane_index(); row < live_rows_; row += kWarpThreads) {
      ptx::prefetch_to_l2((first_bit_ + row * pitch_ + bits_left_ - 1) / 8);
    }
  }

  __device__ __forceinline__ void copy(uint32_t to) const {
    const uint32_t lane_byte = lane_index() * kVectorBytes;
    const uint32_t row_step = kWarpThreads * kVectorBytes >> box_.pitch_shift;
    const int into_row = lane_byte % (1u << box_.pitch_shift) * 8;
    const int bits = min_of(bits_left_ - into_row, 8 * kVectorBytes);
    uint32_t row = lane_byte >> box_.pitch_shift;
    uint64_t bit = first_bit_ + row * pitch_ + into_row;
#pragma unroll 1
    for (; row < box_.rows; row += kAtOnce * row_step) {
      uint32_t words[kAtOnce][kWords + 1], shifts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i, bit += row_step * pitch_) {
        shifts[i] = bit % 32;
        const int end = row + i * row_step < live_rows_ && bits > 0 ? shifts[i] + bits : 0;
#pragma unroll
        for (int j = 0; j <= kWords; ++j) {
          words[i][j] = 32 * j < end ? ptx::global_pointer<uint32_t>(bit / 32 * 4)[j] : 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (row + i * row_step >= box_.rows) break;
        const auto word = [&](int j) {
          const uint32_t inside = __funnelshift_lc(~0u, 0, max(bits - 32 * j, 0));
          return __funnelshift_r(words[i][j], words[i][j + 1], shifts[i]) & inside;
        };
        const uint32_t offset = ((row + i * row_step) << box_.pitch_shift) + into_row / 8;
        ptx::store_shared(to + box_.swizzled(offset), uint4{word(0), word(1), word(2), word(3)});
      }
    }
  }

 private:
  static constexpr int kAtOnce = 4;  // pieces of 16 bytes that are under way in each lane
  static constexpr int kWords = kVectorBytes / 4;

  const Box& box_;
  int64_t pitch_;
  uint64_t first_bit_;
  int bits_left_;  // of each row, as far as a box may reach
  uint32_t live_rows_;
};

template <MixedConfig kConfig, DType kType>
class MixedLoader {
 public:
  static constexpr int kRegisters = kConfig.widening == Widening::kPacked ? 40
                                    : kConfig.reads_own_scales()          ? 64
                                    : kConfig.is_skinny()                 ? 88
                                                                          : 72;

  static __device__ int full_arrivals(const MixedParams& params) {
    return 1 + params.loader.stages_by_hand * kWarpThreads;
  }

  // The kernel sends for them even sooner, with the function below.
  static __device__ void prefetch_maps(const MixedParams&) {}

  static __device__ void prefetch_maps(const MixedLoaderParams& params, uint32_t member) {
    if (kFetchesScales || !params.codes.is_copied())
      ptx::prefetch_tensor_map(params.code_maps[member]);
    if (kFetchesScales || !params.wide.is_copied()) ptx::prefetch_tensor_map(params.wide_map);
    if (kFetchesScales && params.scales.bytes > 0)
      ptx::prefetch_tensor_map(params.scale_maps[member]);
    if (kFetchesScales && params.zeros.bytes > 0)
      ptx::prefetch_tensor_map(params.zero_maps[member]);
  }

  static __device__ __forceinline__ void run(const MixedParams& all, Pipeline& pipeline,
                                             Place place) {
    const MixedLoaderParams& params = all.loader;
    const MixedOrder& order = all.order;
    if (place.warp > 0) {
      if (!kFetchesScales && params.stages_by_hand)
        return stage_tiles(params, order, pipeline, place);
      Pipeline::wait_until_initialized(order.tiles.multicast.size());
      // With nothing else to do, these spare the consumers their waits at the end.
      if (place.warp == 1) touch_params<ResultParams>(all.epilogue);
      if (place.warp == 2 && !all.epilogue.only_scales()) touch_params(all.epilogue);
    } else if (kConfig.is_skinny() || !kFetchesScales || order.tiles.multicast.size() == 1) {
      fetch_tiles<1>(params, order, pipeline, place);
    } else {
      fetch_tiles<2>(params, order, pipeline, place);
    }
  }

 private:
  static constexpr int kPanels = ceil_div(kConfig.widest, kPanel);
  static constexpr bool kFetchesScales = kConfig.widening == Widening::kPacked;

  static __device__ bool has_table(const MixedLoaderParams& params) {
    return !kConfig.reads_own_scales() && params.table.quads > 0;
  }

  static __device__ ptx::TmaCoordinates coordinates(const Box& box, const OuterIndex& outer,
                                                    uint32_t free, uint32_t k) {
    const auto [inner, row] = box.corner(free, k);
    return {inner, row, {box.outer(outer, 0), box.outer(outer, 1), box.outer(outer, 2)}};
  }

  static __device__ void fetch_scales(const MixedLoaderParams& params, const Pipeline& pipeline,
                                      const Tile& tile, const OuterIndex& outer, uint32_t k) {
    const uint32_t line = params.coarse_block(k).quotient;
    const auto fetch = [&](const ScaleBox& box, const CUtensorMap& map, uint32_t offset) {
      if (box.bytes == 0) return;
      ptx::tma_load(
          pipeline.extra_address() + offset, map,
          {tile.row, line, {box.outer(outer, 0), box.outer(outer, 1), box.outer(outer, 2)}},
          pipeline.full_barrier(), params.codes.cache_policy);
    };
    fetch(params.scales, params.scale_maps[tile.member], 0);
    fetch(params.zeros, params.zero_maps[tile.member], params.scales.bytes);
  }

  // The `kSharers` blocks of a cluster fetch the wide operand's panels in turn, each for all.
  template <int kSharers>
  static __device__ __forceinline__ void fetch_tiles(const MixedLoaderParams& params,
                                                     const MixedOrder& order, Pipeline& pipeline,
                                                     Place place) {
    const Box &codes = params.codes, &wide = params.wide;
    constexpr uint32_t kStageK = kConfig.stage_k();
#pragma unroll 1
    for (MixedWalk walk(order, ptx::cluster_index(), place.rank); !walk.done(); walk.next()) {
      const Tile tile = walk.tile();
      const uint32_t panels = kPanels > 1 ? tile.panels() : 1;
      uint32_t k = tile.first_step * kTileK;
      const uint32_t bytes = codes.fetched_bytes +
                             kConfig.stage_steps * panels * wide.fetched_bytes +
                             (kFetchesScales ? params.scales.bytes + params.zeros.bytes : 0);
      const OuterIndex outer = params.outer.likely_first(tile.batch);
      const uint32_t own = kSharers > 1 ? place.rank : 0;
      auto codes_at = coordinates(codes, outer, tile.row, k);
      auto wide_at = coordinates(wide, outer, tile.column + own * kPanel, k);
      const auto codes_stride = codes.corner(0, kStageK), wide_stride = wide.corner(0, kStageK);
      const uint32_t step_inner = wide.k_major ? kTileK : 0, step_row = kTileK - step_inner;
      if (walk.is_first()) Pipeline::wait_to_load(kSharers);
#pragma unroll 1
      for (uint32_t left = kConfig.stages_of(tile.steps); left > 0; --left, pipeline.advance()) {
        pipeline.wait_until_empty();
        const uint32_t full = pipeline.full_barrier();
        if (ptx::elect_one()) {
          ptx::mbarrier_arrive_expect(full, bytes);
          if (kFetchesScales || !codes.is_copied())
            ptx::tma_load(pipeline.a_address(), params.code_maps[tile.member], codes_at, full,
                          codes.cache_policy);
          if constexpr (kFetchesScales) fetch_scales(params, pipeline, tile, outer, k);
          if (kFetchesScales || !wide.is_copied()) {
#pragma unroll
            for (int step = 0; step < kConfig.stage_steps; ++step) {
#pragma unroll
              for (int panel = 0; panel < kPanels; panel += kSharers) {
                if ((panel > 0 || kSharers > 1) && own + panel >= panels) break;
                // A panel is as wide as a step is deep, and lies along the other coordinate.
                auto at = wide_at;
                at.inner += step * step_inner + panel * step_row;
                at.row += step * step_row + panel * step_inner;
                const uint32_t to =
                    pipeline.b_address() + step * params.step_bytes + (own + panel) * kPanelBytes;
                ptx::tma_load<kSharers>(to, params.wide_map, at, full, wide.cache_policy);
              }
            }
          }
        }
        k += kStageK;
        codes_at.inner += codes_stride.inner;
        codes_at.row += codes_stride.row;
        wide_at.inner += wide_stride.inner;
        wide_at.row += wide_stride.row;
      }
    }
    if constexpr (kSharers > 1) pipeline.drain();
  }

  static __device__ __forceinline__ void stage_tiles(const MixedLoaderParams& params,
                                                     const MixedOrder& order, Pipeline& pipeline,
                                                     Place place) {
    uint32_t stage = place.warp - 1;  // within the tile
    pipeline.advance(stage);
#pragma unroll 1
    for (MixedWalk walk(order, ptx::cluster_index(), place.rank); !walk.done(); walk.next()) {
      const Tile tile = walk.tile();
      const OuterIndex outer = params.outer.likely_first(tile.batch);
      const ScaleStager<kType, kConfig.is_skinny() ? 2 : 1> scales(params, tile.member, outer,
                                                                   tile.row);
      const uint32_t first_k = tile.first_step * kTileK, stages = kConfig.stages_of(tile.steps);
      if (walk.is_first()) Pipeline::wait_to_load(order.tiles.multicast.size());
      if (has_table(params)) {
        scales.prefetch(first_k, tile.steps * kTileK, threadIdx.x - kWarpThreads,
                        kStagingWarps * kWarpThreads);
      }
#pragma unroll 1
      for (; stage < stages; stage += kStagingWarps, pipeline.advance(kStagingWarps)) {
        const uint32_t k = first_k + stage * kConfig.stage_k();
        if (has_table(params)) {
          scales.stage(k, pipeline.extra_address(), [&] { pipeline.wait_until_empty(); });
        } else {
          pipeline.wait_until_empty();
        }
        if (params.codes.is_copied() || params.wide.is_copied())
          copy_boxes(params, pipeline, tile, outer, k);
        ptx::mbarrier_arrive(pipeline.full_barrier());
      }
      stage -= stages;
    }
  }

  static __device__ __forceinline__ void copy_boxes(const MixedLoaderParams& params,
                                                    const Pipeline& pipeline, const Tile& tile,
                                                    const OuterIndex& outer, uint32_t k) {
    const int wide_boxes = params.wide.is_copied() ? kConfig.stage_steps * tile.panels() : 0;
    // Box -1 is that of the codes.
#pragma unroll 1
    for (int i = params.codes.is_copied() ? -1 : 0; i < wide_boxes; ++i) {
      const Box& box = i < 0 ? params.codes : params.wide;
      const BitRows& rows = i < 0 ? params.code_rows : params.wide_rows;
      const uint32_t step = max(i, 0) % kConfig.stage_steps,
                     panel = max(i, 0) / kConfig.stage_steps;
      const uint32_t free = i < 0 ? tile.row : tile.column + panel * kPanel, at = k + step * kTileK;
      BoxCopier(box, rows, tile.member, outer,
                box.corner(free, at + kStagingWarps * kConfig.stage_k()))
          .prefetch();
      BoxCopier(box, rows, tile.member, outer, box.corner(free, at))
          .copy(i < 0 ? pipeline.a_address()
                      : pipeline.b_address() + step * params.step_bytes + panel * kPanelBytes);
    }
    ptx::fence_async_proxy();
  }
};

}  // namespace jaxgemm
