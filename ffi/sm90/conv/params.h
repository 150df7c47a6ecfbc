// What the host hands to each block of a convolution.
#pragma once

#include "sm90/params.h"

namespace jaxgemm {

// TMA is slow over a row that it must fill with zeros. So the last channels of a tap, and the
// filter's last panel, come in smaller boxes, from maps of their own.
struct ConvMaps {
  CUtensorMap input[2], filter[2][2];  // by whether the step is short, then whether the panel is
  uint32_t short_depth;                // in whole instructions
};

class PixelWriter;

struct ConvParams : DenseParams {
  using Writer = PixelWriter;

  ConvMaps maps;
  Convolution conv;
  FastDivmod tap_pitch;      // along K
  int32_t lower_y, lower_x;  // of TMA's box of pixels
  int piece_bytes[2];        // in which x and w are gathered

  // A phase with no taps takes one step, of zeros.
  JAXGEMM_HOST_DEVICE uint32_t steps(uint32_t phase) const {
    const uint32_t depth = conv.phase(phase).taps() * tap_pitch.divisor();
    return depth > 0 ? ceil_div<uint32_t>(depth, kTileK) : 1;
  }
};

}  // namespace jaxgemm
