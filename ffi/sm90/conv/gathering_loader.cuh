// The producer for a convolution that TMA cannot fetch, run by a whole warpgroup. Taps follow one
// another along K, each padded to whole 16-byte chunks, so a stage holds many taps of few channels.
// A thread takes the same chunk of every 16th row.
#pragma once

#include "device/misaligned.cuh"
#include "sm90/conv/taps.cuh"

namespace jaxgemm {

template <TileConfig kTile, Major kBMajor>
class GatheringLoader {
 public:
  static constexpr int kRegisters = 128;

  // Once for a thread's stores, and once for its asynchronous copies.
  static __device__ int full_arrivals(const ConvParams&) { return 2 * kGroupThreads; }
  static __device__ void prefetch_maps(const ConvParams&) {}

  static __device__ __forceinline__ void run(const ConvParams& params, Pipeline& pipeline, Place) {
    Pipeline::wait_to_load(1);
#pragma unroll 1
    for (Walk auto walk = start_walk<kTile>(params, 0); !walk.done(); walk.next()) {
      const GatheringLoader loader(params, walk.tile());
#pragma unroll 1
      for (uint32_t k = 0; k < loader.tile_.steps * kTileK; k += kTileK, pipeline.advance()) {
        pipeline.wait_until_empty();
        loader.gather_input(pipeline.a_address(), k);
        loader.gather_filter(pipeline.b_address(), k);
        ptx::mbarrier_arrive(pipeline.full_barrier());
        ptx::mbarrier_arrive_after_copies(pipeline.full_barrier());
      }
    }
    ptx::copy_async_finish();
  }

 private:
  static constexpr int kElementBytes = 2, kChunk = kVectorBytes / kElementBytes;
  static constexpr int kRowStep = kGroupThreads / kRowPieces;

  // A place along K.
  struct Term {
    uint32_t down, across, channel;
    int channels_left;  // none if it lies past the last channel or the last tap
  };

  __device__ GatheringLoader(const ConvParams& params, const Tile& tile)
      : params_(params), tile_(tile), phase_(params.conv.phase(tile.batch)) {}

  static __device__ uint32_t first_row() { return threadIdx.x / kRowPieces; }
  static __device__ uint32_t piece() { return threadIdx.x % kRowPieces; }

  __device__ Term term(uint32_t k) const {
    const auto [tap, channel] = params_.tap_pitch(k);
    if (tap >= phase_.taps()) return {};
    return {tap / phase_.x.taps, tap % phase_.x.taps, channel,
            static_cast<int>(params_.loader.a.rows.length - channel)};
  }

  __device__ __forceinline__ void copy(Role role, uint32_t to, uintptr_t from, int elements) const {
    const int bytes = max(0, min(elements, kChunk)) * kElementBytes;
    if (params_.piece_bytes[role] == kVectorBytes) return ptx::copy_async_16(to, from, bytes);
    copy_chunk_in_pieces<kElementBytes>(to, from, bytes, params_.piece_bytes[role]);
  }

  __device__ __forceinline__ void gather_input(uint32_t to, uint32_t k) const {
    const Convolution& conv = params_.conv;
    const Rows& pixels = params_.loader.a.rows;
    const Term own = term(k + piece() * kChunk);
#pragma unroll
    for (int i = 0; i < kTile.m; i += kRowStep) {
      const uint32_t row = first_row() + i;
      const int64_t pixel =
          conv.input_pixel(phase_, conv.pixel(tile_.row + row), own.down, own.across);
      copy(kA, to + swizzled_piece(row, piece()),
           pixels.address + max(pixel, int64_t{0}) * pixels.pitch + own.channel * kElementBytes,
           pixel < 0 ? 0 : own.channels_left);
    }
  }

  __device__ __forceinline__ void gather_filter(uint32_t to, uint32_t k) const {
    constexpr bool kAlongK = kBMajor == Major::kK;
    const Rows& filter = params_.loader.b.rows;
#pragma unroll 1
    for (uint32_t row = first_row(); row < kPanel; row += kRowStep) {
      const Term own = term(k + (kAlongK ? piece() * kChunk : row));
      const OuterIndex tap{{0, 0, params_.conv.tap(phase_, own.down, own.across)}};
#pragma unroll 1
      for (uint32_t panel = 0; panel < tile_.panels(); ++panel) {
        const uint32_t column = tile_.column + panel * kPanel + (kAlongK ? row : piece() * kChunk);
        const int columns_left = params_.order.n - column;
        const bool is_inside = own.channels_left > 0 && columns_left > 0;
        copy(kB, to + panel * kPanelBytes + swizzled_piece(row, piece()),
             filter.row(tap, kAlongK ? column : own.channel) +
                 (kAlongK ? own.channel : column) * kElementBytes,
             !is_inside ? 0
             : kAlongK  ? own.channels_left
                        : columns_left);
      }
    }
  }

  const ConvParams& params_;
  Tile tile_;
  Convolution::Phase phase_;
};

// Prepares a mainloop's stages, which threads may have filled.
template <TileConfig kTile>
struct GatherFence {
  __device__ GatherFence(const LoaderParams&, uint32_t) {}

  __device__ void prepare(const Pipeline&, const Tile&) const {
    if constexpr (kTile.loader == Loader::kGathering) ptx::fence_async_proxy();
  }
};

}  // namespace jaxgemm
