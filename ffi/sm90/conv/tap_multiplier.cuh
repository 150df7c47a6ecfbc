// WgmmaMainloop's instructions where TMA fetches a convolution: a tap's last step may be short.
#pragma once

#include "sm90/conv/params.h"
#include "sm90/wgmma_mainloop.cuh"

namespace jaxgemm {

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

}  // namespace jaxgemm
