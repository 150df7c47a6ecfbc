// Turns one warp's accumulators into alpha * sum + beta * c and stores them.
//
// Where registers allow, a 16-bit result is only rounded at the end of its tile. It waits in
// registers and leaves chunk by chunk during the next tile's mainloop, so the tensor cores hardly
// pause and the writes are spread out.
#pragma once

#include <cuda_fp16.h>

#include "blocks/accumulators.cuh"
#include "blocks/addend_reader.cuh"
#include "blocks/chunk_writer.cuh"
#include "blocks/unroll.cuh"
#include "ptx/convert.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class Epilogue {
 public:
  // `first_row` is that of this warp within a tile.
  __device__ Epilogue(const TileEpilogueParams& params, WarpSlots slots, uint32_t first_row)
      : params_(params), slots_(slots), writer_(params, slots), first_row_(first_row) {}

  // Called in each step of the next tile's mainloop.
  __device__ void continue_storing(uint32_t step) {
    if constexpr (kHoldsResult) {
      if (held_chunks_ > 0 && step % 2 == 0) store_held_chunk();
    }
  }

  // Sends for the tile's part of c, which has the mainloop's time to reach L2.
  __device__ void prefetch(const Tile& tile) const {
    if (params_.c.in_vectors && combination(tile).reads(params_.c.tensor)) {
      const AddendReader reader(params_, params_.outer(tile.output_batch));
      for (int slab = 0; slab < kSlabs; ++slab) {
        reader.prefetch(row(tile, slab), tile.column, tile.columns);
      }
    }
  }

  // Does all that needs no accumulators, while the last step still runs.
  __device__ LinearCombination prepare(const Tile& tile) {
    store_all_held();
    return combination(tile);
  }

  __device__ void store(Accumulators<kTile>& acc, const Tile& tile, LinearCombination linear) {
    combine(acc, tile, linear);
    if (params_.d_type == DType::kF32) {
      store_floats(acc, tile);
    } else if constexpr (kHoldsResult) {
      hold(acc, tile);
    } else {
      store_rounded(acc, tile);
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ void finish() {
    store_all_held();
    ChunkWriter::wait_for_slots<0>();
  }

 private:
  static constexpr int kSlabs = kTile.slabs(), kPanels = kTile.b_panels();
  static constexpr bool kHoldsResult =
      kTile.schedule == Schedule::kCooperative && kTile.loader == Loader::kTma;
  using Words = uint32_t[kChunkWords];

  __device__ uint32_t row(const Tile& tile, int slab) const {
    return tile.row + first_row_ + slab * kPanel;
  }

  __device__ LinearCombination combination(const Tile& tile) const {
    return params_.combination(params_.outer(tile.output_batch));
  }

  // Chunk i of a tile is in slab i % kSlabs, and is number i / kSlabs along its rows.
  template <int kChunk, int kSumsPerChunk>
  static __device__ float* chunk_sums(Accumulators<kTile>& acc) {
    return &acc.sums[kChunk % kSlabs][kChunk / kSlabs * kSumsPerChunk];
  }

  __device__ void combine(Accumulators<kTile>& acc, const Tile& tile, LinearCombination linear) {
    if (linear.alpha != 1.0f) acc.for_each([&](float& sum) { sum = linear.scale(sum); });
    if (!linear.reads(params_.c.tensor)) return;

    const AddendReader reader(params_, params_.outer(tile.output_batch));
    const int columns = reader.chunk_columns();
    const int chunks = kSlabs * tile.panels() * (columns == kPanel ? 1 : 2);
    ChunkWriter::wait_for_slots<0>();
    // One chunk is in flight while the one before it is added.
#pragma unroll 1
    for (int i = 0; i <= chunks; ++i) {
      if (i < chunks) {
        reader.fetch(slots_[i], row(tile, i % kSlabs), tile.column + i / kSlabs * columns);
      }
      ptx::copy_async_commit();
      ptx::copy_async_wait<1>();
      __syncwarp();
      if (i > 0) add_chunk(acc, i - 1, linear);
      __syncwarp();
    }
  }

  __device__ void add_chunk(Accumulators<kTile>& acc, int chunk, LinearCombination linear) const {
    const Slot slot = slots_[chunk];
    const auto add_pair = [&](float* sums, float2 c) {
      sums[0] = linear.add(sums[0], c.x);
      sums[1] = linear.add(sums[1], c.y);
    };
    if (params_.c.tensor.dtype == DType::kF32) {
      with_constant<0, 2 * kSlabs * kPanels>(chunk, [&](auto i) {
#pragma unroll
        for (int j = 0; j < kChunkWords; j += 2) {
          add_pair(chunk_sums<i, kChunkWords>(acc) + j, slot.read_pair(j));
        }
      });
      return;
    }
    Words words;
    slot.read(words);
    with_constant<0, kSlabs * kPanels>(chunk, [&](auto i) {
#pragma unroll
      for (int j = 0; j < kChunkWords; ++j) {
        add_pair(chunk_sums<i, 2 * kChunkWords>(acc) + 2 * j, widen(words[j]));
      }
    });
  }

  __device__ float2 widen(uint32_t word) const {
    return params_.c.tensor.dtype == DType::kF16
               ? __half22float2(reinterpret_cast<const __half2&>(word))
               : float2{__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
  }

  template <DType kType>
  static __device__ void round_chunk(const float* sums, Words& words) {
#pragma unroll
    for (int j = 0; j < kChunkWords; ++j) {
      words[j] = ptx::round_pair<kType>(sums[2 * j], sums[2 * j + 1]);
    }
  }

  __device__ void hold(Accumulators<kTile>& acc, const Tile& tile) {
    with_constant<0, 2>(static_cast<int>(params_.d_type), [&](auto type) {
#pragma unroll
      for (int i = 0; i < kPanels; ++i) {
        round_chunk<DType(int{type})>(&acc.sums[0][i * 2 * kChunkWords], held_[i]);
      }
    });
    held_tile_ = tile;
    held_chunks_ = tile.panels();
  }

  __device__ void store_held_chunk() {
    const int chunk = --held_chunks_;
    send(held_tile_, 0, chunk * kPanel, [&](Slot slot) {
      with_constant<0, kPanels>(chunk, [&](auto i) { slot.write(held_[i]); });
    });
  }

  __device__ void store_all_held() {
    if constexpr (kHoldsResult) {
#pragma unroll 1
      while (held_chunks_ > 0) store_held_chunk();
    }
  }

  __device__ void store_rounded(Accumulators<kTile>& acc, const Tile& tile) {
#pragma unroll 1
    for (int chunk = 0; chunk < kSlabs * tile.panels(); ++chunk) {
      Words words;
      with_constant<0, kSlabs * kPanels>(chunk, [&](auto i) {
        with_constant<0, 2>(static_cast<int>(params_.d_type), [&](auto type) {
          round_chunk<DType(int{type})>(chunk_sums<i, 2 * kChunkWords>(acc), words);
        });
      });
      send(tile, chunk % kSlabs, chunk / kSlabs * kPanel, [&](Slot slot) { slot.write(words); });
    }
  }

  __device__ void store_floats(Accumulators<kTile>& acc, const Tile& tile) {
#pragma unroll 1
    for (int chunk = 0; chunk < kSlabs * tile.columns / kColumnUnit; ++chunk) {
      send(tile, chunk % kSlabs, chunk / kSlabs * (kPanel / 2), [&](Slot slot) {
        with_constant<0, 2 * kSlabs * kPanels>(
            chunk, [&](auto i) { slot.write(chunk_sums<i, kChunkWords>(acc)); });
      });
    }
  }

  template <class Fill>
  __device__ void send(const Tile& tile, int slab, uint32_t column, Fill fill) {
    writer_.send(tile.output_batch, row(tile, slab), tile.column + column,
                 tile.column + tile.columns, fill);
  }

  const TileEpilogueParams& params_;
  WarpSlots slots_;
  ChunkWriter writer_;
  uint32_t first_row_;
  Words held_[kHoldsResult ? kPanels : 1];
  Tile held_tile_;
  int held_chunks_ = 0;
};

}  // namespace jaxgemm
