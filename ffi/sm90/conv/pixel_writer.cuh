// ChunkWriter's counterpart for a convolution. With several phases, a tile's rows are pixels that
// lie apart in the result, so the lanes store them.
#pragma once

#include "epilogue/staging.cuh"
#include "sm90/conv/params.h"

namespace jaxgemm {

class PixelWriter : ChunkWriter {
 public:
  __device__ PixelWriter(const ConvParams& params, WarpSlots slots)
      : ChunkWriter(params, slots), conv_(params.conv), result_(params.epilogue) {}

  template <class Fill>
  __device__ void send(uint32_t output, uint32_t phase, Span down, Span across, Fill fill) {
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
