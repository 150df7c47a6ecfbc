// What a convolution adds to the dense kernel: its walk, a tap's loads and instructions, and the
// stores of its pixels.
#pragma once

#include "epilogue/staging.cuh"
#include "sm90/conv/params.h"
#include "sm90/roles.cuh"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

// The phases are the batch, and each has its own depth.
struct PhaseWalk : BandedWalk {
  const ConvParams& params;

  __device__ __forceinline__ Tile tile() const {
    Tile tile = BandedWalk::tile();
    tile.steps = params.steps(tile.batch);
    return tile;
  }
};

template <TileConfig kTile>
__device__ __forceinline__ PhaseWalk start_walk(const ConvParams& params, uint32_t rank) {
  return {{params.order, ptx::cluster_index(), rank}, params};
}

// Fetches the channels of each of a phase's taps. In TMA's im2col mode one box holds a tile's
// pixels under one tap, with zeros for the padding.
template <TileConfig kTile, Major kFilterMajor>
class TapFetcher {
 public:
  __device__ TapFetcher(const ConvParams& params, const Tile& tile, uint32_t /*rank*/)
      : params_(params), column_(tile.column) {
    const Convolution& conv = params.conv;
    const auto [image, y, x] = conv.pixel(tile.row);
    first_ = {params.lower_x + static_cast<int32_t>(x * conv.x.input_step),
              params.lower_y + static_cast<int32_t>(y * conv.y.input_step), image};
    const Convolution::Phase phase = conv.phase(tile.batch);
    const bool has_taps = phase.taps() > 0;
    k_ = has_taps ? 0 : params.tap_pitch.divisor();  // past the channels, where all is zeros
    tap_ = conv.tap(phase, 0, 0);
    x_offset_ = has_taps ? phase.x.first_input - params.lower_x : 0;
    y_offset_ = has_taps ? phase.y.first_input - params.lower_y : 0;
    left_in_row_ = row_taps_ = phase.x.taps;
    // A piece of a tile may lie wholly past the edge, and then fetches a panel of zeros.
    const uint32_t n = params.order.n;
    width_ = tile.column < n ? min_of(tile.panels() * kPanel, n - tile.column) : kPanel;
  }

  __device__ void fetch(const Pipeline& pipeline) const {
    const ConvMaps& maps = params_.maps;
    const uint32_t barrier = pipeline.full_barrier();
    const bool is_short = k_ + kTileK == params_.tap_pitch.divisor();
    ptx::mbarrier_arrive_expect(barrier,
                                2 * (kTile.m + width_) * (is_short ? maps.short_depth : kTileK));
    ptx::tma_load_im2col(pipeline.a_address(), maps.input[is_short], k_, first_, x_offset_,
                         y_offset_, barrier);
#pragma unroll
    for (uint32_t offset = 0; offset < kTile.widest; offset += kPanel) {
      if (offset > 0 && offset >= width_) break;
      const uint32_t column = column_ + offset;
      ptx::tma_load(pipeline.b_address() + offset * kSwizzleBytes,
                    maps.filter[is_short][width_ - offset < kPanel],
                    {kFilterMajor == Major::kK ? k_ : column,
                     kFilterMajor == Major::kK ? column : k_,
                     {0, 0, tap_}},
                    barrier, params_.loader.b.cache_policy);
    }
  }

  __device__ void advance() {
    if ((k_ += kTileK) < params_.tap_pitch.divisor()) return;
    const PhasedAxis &x = params_.conv.x, &y = params_.conv.y;
    k_ = 0;
    tap_ += x.tap_step;
    x_offset_ += x.reach_step;
    if (--left_in_row_ > 0) return;
    left_in_row_ = row_taps_;
    tap_ += y.tap_step * x.taps - row_taps_ * x.tap_step;
    x_offset_ -= row_taps_ * x.reach_step;
    y_offset_ += y.reach_step;
  }

  static __device__ void prefetch_maps(const ConvParams& params) {
    const bool is_short = params.tap_pitch.divisor() == kTileK;
    ptx::prefetch_tensor_map(params.maps.input[is_short]);
    ptx::prefetch_tensor_map(params.maps.filter[is_short][0]);
  }

 private:
  const ConvParams& params_;
  ptx::PixelCoordinates first_;
  uint32_t column_, width_;
  uint32_t k_, tap_, x_offset_, y_offset_;
  uint32_t row_taps_, left_in_row_;
};

// WgmmaMainloop's instructions for those stages: a tap's last step may be short.
template <TileConfig kTile, DType kType, Major kFilterMajor>
class TapMultiplier : public HalfMultiplier<kTile, kType, Major::kK, kFilterMajor> {
  using Base = HalfMultiplier<kTile, kType, Major::kK, kFilterMajor>;

 public:
  __device__ explicit TapMultiplier(const ConvParams& params) : Base(params), params_(params) {}

  __device__ uint32_t next_instructions(bool continues_tile) {
    left_ = (continues_tile && left_ > 0 ? left_ : params_.tap_pitch.divisor()) - kTileK;
    return (left_ > 0 ? kTileK : params_.maps.short_depth) / kInstructionK;
  }

 private:
  const ConvParams& params_;
  uint32_t left_ = 0;  // of the tap, after this step
};

// ChunkWriter's counterpart for a convolution. With several phases, a tile's rows are pixels that
// lie apart in the result, so the lanes store them.
class PixelWriter : ChunkWriter {
 public:
  __device__ PixelWriter(const ConvParams& params, WarpSlots slots)
      : ChunkWriter(params, slots), conv_(params.conv), result_(params.epilogue) {}

  __device__ void send(uint32_t output, uint32_t phase, Span down, Span across, auto fill) {
    if (conv_.phases() == 1) return ChunkWriter::send(output, phase, down, across, fill);
    if (down.begin >= down.end || across.begin >= result_.n()) return;
    const Slot slot = next_slot();
    fill(slot);
    __syncwarp();
    const uint32_t pixel =
        conv_.output_pixel(phase, conv_.pixel(down.begin + lane_index() % kWarpRows));
    const uint32_t shift = result_.d_type == DType::kF32 ? 2 : 1;
    const uintptr_t first = result_.d.address + (uintptr_t{across.begin} << shift);
    const uint32_t bytes = (min_of(across.end, result_.n()) - across.begin) << shift;
    if (result_.d_alignment == kVectorBytes) {
      store_pixels<uint4, kWarpRows>(slot, pixel, first, bytes);
    } else {
      store_pixels<uint16_t, 1>(slot, pixel, first, bytes);
    }
  }

 private:
  // Lane r has the pixel of the chunk's row r.
  template <class Unit, int kUnrolled>
  __device__ void store_pixels(Slot slot, uint32_t pixel, uintptr_t first, uint32_t bytes) const {
#pragma unroll kUnrolled
    for (uint32_t pass = 0; pass < kSlotBytes; pass += kWarpThreads * sizeof(Unit)) {
      const uint32_t offset = pass + lane_index() * sizeof(Unit);
      const uint32_t row = offset / kSwizzleBytes, byte = offset % kSwizzleBytes;
      const uint32_t own = __shfl_sync(~0u, pixel, row);
      const Unit unit = ptx::load_shared<Unit>(slot.address_late(row, byte));
      if (own != Convolution::kNoPixel && byte < bytes)
        *ptx::global_pointer<Unit>(first + own * result_.d.pitch + byte) = unit;
    }
  }

  const Convolution& conv_;
  const EpilogueParams& result_;
};

}  // namespace jaxgemm
