// PanelFetcher's counterpart for a convolution's input, in TMA's im2col mode: one box holds a
// tile's pixels under one tap, with zeros for the padding.
#pragma once

#include "blocks/conv_params.h"
#include "ptx/tma.cuh"

namespace jaxgemm {

// Walks the channels of each of a phase's taps. The filter's tap is its last outer coordinate.
class TapCursor {
 public:
  __device__ TapCursor(const ConvParams& params, const Tile& tile) : params_(params) {
    const Convolution::Phase phase = params.conv.phase(tile.batch);
    const bool has_taps = phase.taps() > 0;
    k = has_taps ? 0 : params.tap_pitch.divisor();  // past the channels, where all is zeros
    outer = {{0, 0, params.conv.tap(phase, 0, 0)}};
    x_offset = has_taps ? phase.x.first_input - params.lower_x : 0;
    y_offset = has_taps ? phase.y.first_input - params.lower_y : 0;
    left_in_row_ = row_taps_ = phase.x.taps;
  }

  __device__ void advance() {
    if ((k += kTileK) < params_.tap_pitch.divisor()) return;
    const PhasedAxis &x = params_.conv.x, &y = params_.conv.y;
    uint32_t& tap = outer.at[kOuterAxes - 1];
    k = 0;
    tap += x.tap_step;
    x_offset += x.reach_step;
    if (--left_in_row_ > 0) return;
    left_in_row_ = row_taps_;
    tap += y.tap_step * x.taps - row_taps_ * x.tap_step;
    x_offset -= row_taps_ * x.reach_step;
    y_offset += y.reach_step;
  }

  uint32_t k, x_offset, y_offset;
  OuterIndex outer;

 private:
  const ConvParams& params_;
  uint32_t row_taps_, left_in_row_;
};

template <int kPanels>
class PixelFetcher {
 public:
  __device__ PixelFetcher(const ConvParams& params, const Tile& tile)
      : map_(params.loader.a.maps[0]) {
    const Convolution& conv = params.conv;
    const auto [image, y, x] = conv.pixel(tile.row);
    first_ = {params.lower_x + static_cast<int32_t>(x * conv.x.input_step),
              params.lower_y + static_cast<int32_t>(y * conv.y.input_step), image};
  }

  __device__ uint32_t bytes() const { return kPanels * kPanelBytes; }

  __device__ void load(uint32_t to, const TapCursor& cursor, uint32_t barrier) const {
    ptx::tma_load_im2col(to, map_, cursor.k, first_, cursor.x_offset, cursor.y_offset, barrier);
  }

 private:
  const CUtensorMap& map_;
  ptx::PixelCoordinates first_;
};

}  // namespace jaxgemm
