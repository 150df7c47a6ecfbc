// Sends one warp's chunks of the result from its slots to memory.
#pragma once

#include "device/params.h"
#include "epilogue/staging.cuh"
#include "ptx/control.cuh"
#include "ptx/tma.cuh"

namespace jaxgemm {

class ChunkWriter {
 public:
  __device__ ChunkWriter(const DenseParams& params, WarpSlots slots)
      : params_(params.epilogue), slots_(slots) {}

  // `fill(slot)` writes the chunk. Its spans run from its corner to where it must be cut off.
  template <class Fill>
  __device__ void send(uint32_t output, uint32_t batch, Span down, Span across, Fill fill) {
    const uint32_t row = down.begin, column = across.begin, end = across.end;
    if (row >= down.end || column >= params_.n()) return;
    const Slot slot = next_slot();
    fill(slot);
    const OuterIndex outer = params_.outer.in_result(batch);
    const uint32_t shift = params_.d_type == DType::kF32 ? 2 : 1;
    // TMA clips a chunk at the matrix's edge, but not at its tile's or its group's.
    const bool overhangs = (across.length() << shift < kSwizzleBytes && end < params_.n()) ||
                           (down.length() < kWarpRows && down.end < params_.m());
    if (params_.d_alignment == kVectorBytes && !overhangs) {
      ptx::fence_async_proxy();
      __syncwarp();
      if (ptx::elect_one()) {
        ptx::tma_store(params_.maps[output], {column, row, {outer.at[0], outer.at[1], outer.at[2]}},
                       slot.base);
      }
    } else {
      __syncwarp();
      const uintptr_t to =
          params_.d.row(outer, row) + params_.output_offsets[output] + (uintptr_t{column} << shift);
      const uint32_t rows = min_of<uint32_t>(down.length(), kWarpRows);
      const uint32_t bytes = (min_of(end, params_.n()) - column) << shift;
      if (params_.d_alignment >= 4) {
        store_rows<uint32_t>(slot, to, rows, bytes);
      } else {
        store_rows<uint16_t>(slot, to, rows, bytes);
      }
    }
    // Also where TMA had no part, so that each turn of the slots is one group.
    ptx::tma_store_commit();
  }

  // Lanes other than the elected one have no stores, and pass at once.
  template <int kStillInUse>
  static __device__ void wait_for_slots() {
    ptx::tma_store_wait_read<kStillInUse>();
    __syncwarp();
  }

 protected:
  __device__ Slot next_slot() {
    wait_for_slots<kWarpSlots - 1>();
    return slots_[turn_++];
  }

 private:
  // Neighbouring lanes store neighbouring units, so the writes coalesce at any alignment.
  template <class Unit>
  __device__ void store_rows(Slot slot, uintptr_t to, uint32_t rows, uint32_t bytes) const {
    constexpr int kRowsAtOnce = 8;
#pragma unroll 1
    for (uint32_t first = 0; first < rows; first += kRowsAtOnce) {
      const Slot group{slot.base + first * kSwizzleBytes};
#pragma unroll
      for (int pass = 0; pass < kSwizzleBytes / sizeof(Unit); pass += kWarpThreads) {
        const uint32_t byte = (pass + lane_index()) * sizeof(Unit);
        const int live_rows = byte < bytes ? rows - first : 0;
        Unit units[kRowsAtOnce];
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r)
          units[r] = ptx::load_shared<Unit>(group.address_late(r, byte));
        uintptr_t address = to + byte;
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r, address += params_.d.pitch) {
          ptx::store_global_if(r < live_rows, address, units[r]);
        }
      }
      to += kRowsAtOnce * params_.d.pitch;
    }
  }

  const TileEpilogueParams& params_;
  WarpSlots slots_;
  uint32_t turn_ = 0;
};

}  // namespace jaxgemm
