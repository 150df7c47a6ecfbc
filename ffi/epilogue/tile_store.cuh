// Stores one warp's part of a wgmma tile, through its slots.
//
// Where registers allow, a 16-bit result is only rounded at the end of its tile. It waits in
// registers and leaves chunk by chunk during the next tile's mainloop, so the tensor cores hardly
// pause and the writes are spread out.
//
// Each far jump misses the instruction cache. So the usual ways to store lie in one run of code
// after the mainloop, and all others apart.
#pragma once

#include "epilogue/accumulators.cuh"
#include "epilogue/staging.cuh"
#include "ptx/pair.cuh"
#include "schedule/tile_order.h"

namespace jaxgemm {

// Chunk i of a tile is in slab i % slabs, and is number i / slabs along its rows.
template <TileConfig kTile, int kChunk, int kSumsPerChunk>
__device__ __forceinline__ float* chunk_sums(Accumulators<kTile>& acc) {
  return &acc.sums[kChunk % kTile.slabs()][kChunk / kTile.slabs() * kSumsPerChunk];
}

template <TileConfig kTile, class Writer>
class TileStore {
 public:
  // `first_row` is that of this warp within a tile.
  template <class Params>
  __device__ TileStore(const Params& params, WarpSlots slots, uint32_t first_row)
      : params_(params.epilogue), slots_(slots), writer_(params, slots), first_row_(first_row) {}

  // Called in each step of the next tile's mainloop.
  __device__ void continue_storing(uint32_t step) {
    if constexpr (kHoldsResult) {
      if (held_chunks_ > 0 && step % 2 == 0) store_held_chunk();
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ void finish() {
    store_all_held();
    ChunkWriter::wait_for_slots<0>();
  }

 protected:
  static constexpr int kSlabs = kTile.slabs(), kPanels = kTile.b_panels();
  using Words = uint32_t[kChunkWords];

  __device__ bool is_gated() const { return !kTile.is_plain() && params_.is_gated(); }

  __device__ uint32_t row(const Tile& tile, int slab) const {
    return tile.row + first_row_ + slab * kPanel;
  }

  __device__ void free_registers() {
    store_all_held();
    // This shows the compiler that they are free for a finisher.
    if constexpr (kTile.wants_k_major()) memset(held_, 0, sizeof held_);
  }

  // Whether TMA can store each chunk of this warp's as it is.
  __device__ bool is_whole(const Tile& tile) const {
    if (!kStoresWhole || params_.d_alignment != kVectorBytes) return false;
    if (kTile.ragged == Ragged::kRows && tile.ragged.length() % kWarpRows != 0 &&
        row(tile, kSlabs - 1) + kWarpRows > tile.ragged.end)
      return false;
    return tile.columns % kPanel == 0 || !rounds() || tile.column + tile.columns >= params_.n();
  }

  __device__ bool can_hold() const { return kHoldsResult && rounds(); }

  // Of a result that is_whole, or that it can_hold.
  __device__ __forceinline__ void store_usual(Accumulators<kTile>& acc, const Tile& tile,
                                              bool is_whole, bool is_last) {
    if (can_hold() && !(is_whole && is_last)) return hold(acc, tile);
    if constexpr (kStoresWhole) {
      with_constant<0, kResultTypes>(
          static_cast<int>(params_.d_type),
          [&](auto type) JAXGEMM_INLINE { store_whole<DType(int{type})>(acc, tile); });
    }
  }

  __device__ __forceinline__ void store_any(Accumulators<kTile>& acc, const Tile& tile,
                                            bool saving) {
    rounds() ? store_rounded(acc, tile, saving) : store_floats(acc, tile, saving);
  }

  const TileEpilogueParams& params_;
  WarpSlots slots_;

 private:
  static constexpr bool kHoldsResult = kTile.holds_result();
  // A convolution has its own writer, and a realigning kernel no registers to spare.
  static constexpr bool kStoresWhole = !kTile.convolves && kTile.loader == Loader::kTma;

  __device__ bool rounds() const { return params_.d_type != DType::kF32; }
  __device__ uint32_t rows_end(const Tile& tile) const {
    return kTile.ragged == Ragged::kRows ? tile.ragged.end : params_.m();
  }

  template <DType kType>
  __device__ __forceinline__ void store_whole(Accumulators<kTile>& acc, const Tile& tile) {
    constexpr int kColumns = kSwizzleBytes / bytes_of(kType);
    const OuterIndex outer =
        tile.output_batch > 0 ? params_.outer.in_result(tile.output_batch) : OuterIndex{};
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      if (row(tile, slab) >= rows_end(tile)) return;
#pragma unroll
      for (int column = 0; column < kTile.widest; column += kColumns) {
        if (column > 0 && column >= tile.columns) break;
        writer_.send_whole(outer, row(tile, slab), tile.column + column,
                           [&](Slot slot) JAXGEMM_INLINE {
                             const float* sums = &acc.sums[slab][column / 2];
                             if constexpr (kType == DType::kF32) {
                               slot.write(sums);
                             } else {
                               Words words;
                               round_chunk<kType>(sums, words);
                               slot.write(words);
                             }
                           });
      }
    }
  }

  template <DType kType>
  static __device__ void round_chunk(const float* sums, Words& words) {
#pragma unroll
    for (int j = 0; j < kChunkWords; ++j) {
      words[j] = ptx::round_pair<kType>(sums[2 * j], sums[2 * j + 1]);
    }
  }

  __device__ void hold(Accumulators<kTile>& acc, const Tile& tile) {
    if constexpr (kHoldsResult) {
      with_constant<0, 2>(static_cast<int>(params_.d_type), [&](auto type) {
#pragma unroll
        for (int i = 0; i < kPanels; ++i) {
          round_chunk<DType(int{type})>(&acc.sums[0][i * 2 * kChunkWords], held_[i]);
        }
      });
      held_tile_ = tile;
      held_chunks_ = tile.panels();
    }
  }

  __device__ void store_held_chunk() {
    const int chunk = --held_chunks_;
    send(held_tile_, false, 0, chunk * kPanel, [&](Slot slot) {
      with_constant<0, kPanels>(chunk, [&](auto i) { slot.write(held_[i]); });
    });
  }

  __device__ void store_all_held() {
    if constexpr (kHoldsResult) {
#pragma unroll 1
      while (__builtin_expect(held_chunks_ > 0, 0)) store_held_chunk();
    }
  }

  __device__ void store_rounded(Accumulators<kTile>& acc, const Tile& tile, bool saving) {
    const uint32_t panels = tile.of_sums(saving && is_gated()).panels();
#pragma unroll 1
    for (int chunk = 0; chunk < kSlabs * panels; ++chunk) {
      Words words;
      with_constant<0, kSlabs * kPanels>(chunk, [&](auto i) {
        with_constant<0, 2>(static_cast<int>(params_.d_type), [&](auto type) {
          round_chunk<DType(int{type})>(chunk_sums<kTile, i, 2 * kChunkWords>(acc), words);
        });
      });
      send(tile, saving, chunk % kSlabs, chunk / kSlabs * kPanel,
           [&](Slot slot) { slot.write(words); });
    }
  }

  __device__ void store_floats(Accumulators<kTile>& acc, const Tile& tile, bool saving) {
    const uint32_t columns = tile.of_sums(saving && is_gated()).columns;
#pragma unroll 1
    for (int chunk = 0; chunk < kSlabs * columns / kColumnUnit; ++chunk) {
      send(tile, saving, chunk % kSlabs, chunk / kSlabs * (kPanel / 2), [&](Slot slot) {
        with_constant<0, 2 * kSlabs * kPanels>(
            chunk, [&](auto i) { slot.write(chunk_sums<kTile, i, kChunkWords>(acc)); });
      });
    }
  }

  // `column` counts the accumulators', in which saved panels of a gate and of up alternate.
  template <class Fill>
  __device__ void send(const Tile& tile, bool saving, int slab, uint32_t column, Fill fill) {
    uint32_t output = saving;
    if (saving && is_gated()) {
      output += column / kPanel % 2;
      column = column / (2 * kPanel) * kPanel + column % kPanel;
    }
    writer_.send(output, tile.output_batch, {row(tile, slab), rows_end(tile)},
                 {tile.column + column, tile.column + tile.columns}, fill);
  }

  Writer writer_;
  uint32_t first_row_;
  Words held_[kHoldsResult ? kPanels : 1];
  Tile held_tile_;
  int held_chunks_ = 0;
};

}  // namespace jaxgemm
