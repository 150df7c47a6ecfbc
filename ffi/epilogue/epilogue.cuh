// Turns one warp's accumulators into the result, and stores that and what is to be saved.
//
// Where registers allow, a 16-bit result is only rounded at the end of its tile. It waits in
// registers and leaves chunk by chunk during the next tile's mainloop, so the tensor cores hardly
// pause and the writes are spread out.
#pragma once

#include <cuda_fp16.h>

#include "device/unroll.cuh"
#include "epilogue/accumulators.cuh"
#include "epilogue/addend_reader.cuh"
#include "epilogue/bias_vector.cuh"
#include "epilogue/pixel_writer.cuh"
#include "epilogue/tile_activation.cuh"
#include "ptx/convert.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class Epilogue {
 public:
  // `first_row` is that of this warp within a tile.
  __device__ Epilogue(const ParamsOf<kTile>& params, WarpSlots slots, uint32_t first_row)
      : params_(params.epilogue), slots_(slots), writer_(params, slots), first_row_(first_row) {}

  // Called in each step of the next tile's mainloop.
  __device__ void continue_storing(uint32_t step) {
    if constexpr (kHoldsResult) {
      if (held_chunks_ > 0 && step % 2 == 0) store_held_chunk();
    }
  }

  // Sends for the tile's part of the bias and of c, which have the mainloop's time to arrive.
  __device__ void prefetch(const Tile& tile) {
    if constexpr (kIsPlain) return;
    if constexpr (!kTile.loads_vectors_late()) load_bias(tile);
    if (params_.c.in_vectors && combination(tile).reads(params_.c.tensor)) {
      const AddendReader reader(params_, params_.c, params_.outer(tile.output_batch));
      for (int slab = 0; slab < kSlabs; ++slab) {
        reader.prefetch(row(tile, slab), tile.column, tile.columns);
      }
    }
  }

  __device__ void load_bias(const Tile& tile) {
    bias_ = {};
    if (has_bias_vector()) bias_.load(params_, tile, row(tile, 0));
  }

  // Does all that needs no accumulators, while the last step still runs.
  __device__ LinearCombination prepare(const Tile& tile) {
    store_all_held();
    // This shows the compiler that their registers are free for a finisher.
    if constexpr (kTile.wants_k_major()) memset(held_, 0, sizeof held_);
    return combination(tile);
  }

  __device__ void store(Accumulators<kTile>& acc, const Tile& tile, LinearCombination linear) {
    if constexpr (!kIsPlain) combine(acc, tile, linear);
    // The same code stores the sums that are saved, and then the result.
#pragma unroll 1
    for (int saving = !kIsPlain && params_.saves; saving >= (!kIsPlain && params_.only_saves);
         --saving) {
      if (!kIsPlain && !saving) {
        activate_tile<kPanel>(acc, params_.activation, tile.of_sums(params_.gated).columns,
                              params_.gated);
        if (params_.gated) gate_tile(acc);
      }
      if (params_.d_type == DType::kF32) {
        store_floats(acc, tile, saving);
      } else if (kHoldsResult && !saving) {
        return hold(acc, tile);
      } else {
        store_rounded(acc, tile, saving);
      }
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ void finish() {
    store_all_held();
    ChunkWriter::wait_for_slots<0>();
  }

 private:
  static constexpr int kSlabs = kTile.slabs(), kPanels = kTile.b_panels();
  static constexpr bool kHoldsResult = kTile.holds_result(), kIsPlain = kTile.is_plain();
  using Words = uint32_t[kChunkWords];

  __device__ uint32_t row(const Tile& tile, int slab) const {
    return tile.row + first_row_ + slab * kPanel;
  }

  __device__ LinearCombination combination(const Tile& tile) const {
    return params_.combination(params_.outer.in_result(tile.output_batch));
  }

  // Chunk i of a tile is in slab i % kSlabs, and is number i / kSlabs along its rows.
  template <int kChunk, int kSumsPerChunk>
  static __device__ float* chunk_sums(Accumulators<kTile>& acc) {
    return &acc.sums[kChunk % kSlabs][kChunk / kSlabs * kSumsPerChunk];
  }

  __device__ bool has_bias_vector() const {
    return params_.bias.tensor.present && params_.bias.is_vector();
  }

  __device__ void combine(Accumulators<kTile>& acc, const Tile& tile, LinearCombination linear) {
    if constexpr (kTile.loads_vectors_late()) load_bias(tile);
    if (linear.alpha != 1.0f) acc.for_each([&](float& sum) { sum = linear.scale(sum); });
    if (has_bias_vector()) bias_.add_to(acc, params_.bias);
#pragma unroll 1
    for (int term = params_.bias.is_vector(); term < 1 + linear.reads(params_.c.tensor); ++term) {
      add_matrix(acc, tile, term == 0 ? params_.bias : params_.c, term == 0 ? 1 : linear.beta);
    }
  }

  __device__ void add_matrix(Accumulators<kTile>& acc, const Tile& tile, const AddendParams& addend,
                             float factor) {
    const AddendReader reader(params_, addend, params_.outer(tile.output_batch));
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
      if (i > 0) add_chunk(acc, i - 1, addend.tensor.dtype, factor);
      __syncwarp();
    }
  }

  __device__ void add_chunk(Accumulators<kTile>& acc, int chunk, DType type, float factor) const {
    const Slot slot = slots_[chunk];
    const auto add_pair = [&](float* sums, float2 c) {
      sums[0] = add_multiple(sums[0], factor, c.x);
      sums[1] = add_multiple(sums[1], factor, c.y);
    };
    if (type == DType::kF32) {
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
        add_pair(chunk_sums<i, 2 * kChunkWords>(acc) + 2 * j, widen(words[j], type));
      }
    });
  }

  static __device__ float2 widen(uint32_t word, DType type) {
    return type == DType::kF16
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
      while (held_chunks_ > 0) store_held_chunk();
    }
  }

  __device__ void store_rounded(Accumulators<kTile>& acc, const Tile& tile, bool saving) {
    const uint32_t panels = tile.of_sums(saving && params_.gated).panels();
#pragma unroll 1
    for (int chunk = 0; chunk < kSlabs * panels; ++chunk) {
      Words words;
      with_constant<0, kSlabs * kPanels>(chunk, [&](auto i) {
        with_constant<0, 2>(static_cast<int>(params_.d_type), [&](auto type) {
          round_chunk<DType(int{type})>(chunk_sums<i, 2 * kChunkWords>(acc), words);
        });
      });
      send(tile, saving, chunk % kSlabs, chunk / kSlabs * kPanel,
           [&](Slot slot) { slot.write(words); });
    }
  }

  __device__ void store_floats(Accumulators<kTile>& acc, const Tile& tile, bool saving) {
    const uint32_t columns = tile.of_sums(saving && params_.gated).columns;
#pragma unroll 1
    for (int chunk = 0; chunk < kSlabs * columns / kColumnUnit; ++chunk) {
      send(tile, saving, chunk % kSlabs, chunk / kSlabs * (kPanel / 2), [&](Slot slot) {
        with_constant<0, 2 * kSlabs * kPanels>(
            chunk, [&](auto i) { slot.write(chunk_sums<i, kChunkWords>(acc)); });
      });
    }
  }

  // `column` counts the accumulators', in which saved panels of a gate and of up alternate.
  template <class Fill>
  __device__ void send(const Tile& tile, bool saving, int slab, uint32_t column, Fill fill) {
    uint32_t output = saving;
    if (saving && params_.gated) {
      output += column / kPanel % 2;
      column = column / (2 * kPanel) * kPanel + column % kPanel;
    }
    writer_.send(output, tile.output_batch,
                 {row(tile, slab), kTile.ragged == Ragged::kRows ? tile.ragged.end : params_.m()},
                 {tile.column + column, tile.column + tile.columns}, fill);
  }

  const TileEpilogueParams& params_;
  WarpSlots slots_;
  std::conditional_t<kTile.convolves, PixelWriter, ChunkWriter> writer_;
  uint32_t first_row_;
  BiasVector<kTile> bias_;
  Words held_[kHoldsResult ? kPanels : 1];
  Tile held_tile_;
  int held_chunks_ = 0;
};

}  // namespace jaxgemm
