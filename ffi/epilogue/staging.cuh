// A warp's slots in shared memory, where chunks of the result and of operands change layout between
// accumulator fragments and rows. A chunk is 16 rows of 128 bytes, with TMA's 128-byte swizzle.
// No other warp touches them, so the epilogue needs no barrier wider than a warp.
#pragma once

#include "device/thread_index.cuh"
#include "epilogue/tile_params.h"
#include "ptx/control.cuh"
#include "ptx/memory.cuh"
#include "ptx/tma.cuh"

namespace jaxgemm {

// A lane's share of a chunk: 16 words of two 16-bit elements, or 16 floats.
inline constexpr int kChunkWords = kSlotBytes / 4 / kWarpThreads;

struct Slot {
  uint32_t base;

  __device__ uint32_t address(uint32_t row, uint32_t byte) const {
    return base + row * kSwizzleBytes + (byte ^ (row % 8 * 16));
  }

  // The same, in a form that the compiler cannot hoist into scarce registers.
  __device__ uint32_t address_late(uint32_t row, uint32_t byte) const {
    return ((base + byte) ^ (row % 8 * 16)) + row * kSwizzleBytes;
  }

  __device__ void write(const uint32_t (&words)[kChunkWords]) const {
#pragma unroll
    for (int i = 0; i < kChunkWords; i += 4) ptx::store_matrices(matrix_row(i), words + i);
  }

  __device__ void read(uint32_t (&words)[kChunkWords]) const {
#pragma unroll
    for (int i = 0; i < kChunkWords; i += 4) ptx::load_matrices(matrix_row(i), words + i);
  }

  __device__ void write(const float* values) const {
#pragma unroll
    for (int i = 0; i < kChunkWords; i += 2) {
      ptx::store_shared(float_pair(i), values[i], values[i + 1]);
    }
  }

  __device__ float2 read_pair(int i) const { return ptx::load_shared<float2>(float_pair(i)); }

 private:
  __device__ uint32_t matrix_row(int word) const {
    return address(lane_index() % 16, word * 8 + lane_index() / 16 * 16);
  }

  __device__ uint32_t float_pair(int value) const {
    return address(lane_index() / 4 + value % 4 * 4, value / 4 * 32 + lane_index() % 4 * 8);
  }
};

struct WarpSlots {
  uint32_t base;

  __device__ Slot operator[](uint32_t turn) const {
    return {base + turn % kWarpSlots * kSlotBytes};
  }
};

// Sends a warp's chunks of the result from its slots to memory.
class ChunkWriter {
 public:
  template <class Params>
  __device__ ChunkWriter(const Params& params, WarpSlots slots)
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
      store_by_tma(slot, output, outer, row, column);
    } else {
      __syncwarp();
      const uintptr_t to =
          params_.d.row(outer, row) + params_.output_offsets[output] + (uintptr_t{column} << shift);
      const uint32_t rows = min_of<uint32_t>(down.length(), kWarpRows);
      const uint32_t bytes = (min_of(end, params_.n()) - column) << shift;
      if ((params_.d_alignment | bytes) % kVectorBytes == 0) {
        store_pieces(slot, to, rows, bytes);
      } else if (params_.d_alignment >= 4) {
        store_rows<uint32_t>(slot, to, rows, bytes);
      } else {
        store_rows<uint16_t>(slot, to, rows, bytes);
      }
    }
    // Also where TMA had no part, so that each turn of the slots is one group.
    ptx::tma_store_commit();
  }

  // The same for a chunk of an aligned result that only the matrix's edges may cut off.
  __device__ __forceinline__ void send_whole(const OuterIndex& outer, uint32_t row, uint32_t column,
                                             auto fill) {
    const Slot slot = next_slot();
    fill(slot);
    store_by_tma(slot, 0, outer, row, column);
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
  __device__ __forceinline__ void store_by_tma(Slot slot, uint32_t output, const OuterIndex& outer,
                                               uint32_t row, uint32_t column) const {
    ptx::fence_async_proxy();
    __syncwarp();
    if (ptx::elect_one()) {
      ptx::tma_store(params_.maps[output], {column, row, {outer.at[0], outer.at[1], outer.at[2]}},
                     slot.base);
    }
  }

  // Eight lanes share a row.
  __device__ void store_pieces(Slot slot, uintptr_t to, uint32_t rows, uint32_t bytes) const {
    const uint32_t lane = ptx::fresh_thread_index() % kWarpThreads;
    const uint32_t byte = lane % kRowPieces * kVectorBytes;
#pragma unroll 1
    for (uint32_t top = 0; top < rows; top += kWarpThreads / kRowPieces) {
      const uint32_t row = top + lane / kRowPieces;
      ptx::store_global_if(row < rows && byte < bytes, to + row * params_.d.pitch + byte,
                           ptx::load_shared<uint4>(slot.address_late(row, byte)));
    }
  }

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
