// The epilogue on one warp's part of a wgmma tile.
#pragma once

#include "epilogue/tile_operands.cuh"
#include "epilogue/tile_store.cuh"
#include "ptx/pair.cuh"

namespace jaxgemm {

template <TileConfig kTile, class Writer>
class TileEpilogue : public TileStore<kTile, Writer> {
  using Store = TileStore<kTile, Writer>;
  using Store::is_gated, Store::kPanels, Store::kSlabs, Store::params_, Store::row, Store::slots_;

 public:
  using Store::Store;

  // Sends for the tile's part of its first operands, which have the mainloop's time to arrive.
  __device__ void prefetch(const Tile& tile) {
    if constexpr (kLevel == EpilogueLevel::kFused) {
      load_first_vector(tile);
      const ElementOperand& matrix = params_.operand(params_.first_matrix);
      if (!params_.first_matrix || !matrix.has_whole_rows) return;
      const MatrixReader reader(params_, matrix, params_.outer(tile.output_batch));
      for (int slab = 0; slab < kSlabs; ++slab)
        reader.prefetch(row(tile, slab), tile.column, tile.columns);
    }
  }

  __device__ void load_first_vector(const Tile& tile) {
    vector_ = {};
    if (!kTile.loads_vectors_late() && params_.first_vector)
      vector_.load(params_, params_.operand(params_.first_vector), tile, row(tile, 0));
  }

  // Does all that needs no accumulators, while the last step still runs.
  __device__ void prepare(const Tile& tile) {
    this->free_registers();
    coefficients_ = {Coefficient{}.constant};
    if (!kTile.loads_vectors_late() && __builtin_expect(has_ops(), 0)) load_coefficients(tile);
  }

  __device__ __forceinline__ void run(Accumulators<kTile>& acc, const Tile& tile, bool is_last) {
    const bool is_whole = this->is_whole(tile), is_usual = is_whole || this->can_hold();
    if (__builtin_expect(has_ops() || !is_usual, 0)) {
      if (kTile.loads_vectors_late()) load_coefficients(tile);
      Sums sums{{}, *this, acc, tile, is_usual};
      params_.template run<kLevel>(sums, coefficients_);
      if (!is_usual || params_.only_saves) return;
    }
    this->store_usual(acc, tile, is_whole, is_last);
  }

 private:
  static constexpr EpilogueLevel kLevel =
      kTile.has_epilogue() ? EpilogueLevel::kFused : EpilogueLevel::kBare;

  // Gated, a panel of up follows each of the gate's.
  struct Sums : Fragment<float> {
    static constexpr bool kIsLarge = true, kReadsVectors = true, kHoldsUp = !kTile.is_plain();

    TileEpilogue& warp;
    Accumulators<kTile>& acc;
    const Tile& tile;
    bool is_stored_later;  // the result

    template <class Change>
    __device__ __forceinline__ void transform(Change change) {
      acc.template transform<kPanel>(tile.of_sums(warp.is_gated()).columns, warp.is_gated(),
                                     change);
    }

    template <class Change>
    __device__ __forceinline__ void combine_vector(const ElementOperand& vector, Change change) {
      VectorReader<kTile> late;
      VectorReader<kTile>& reader = kTile.loads_vectors_late() ? late : warp.vector_;
      if (kTile.loads_vectors_late() || !vector.is_first)
        reader.load(warp.params_, vector, tile, warp.row(tile, 0));
      reader.combine(acc, vector, change);
    }

    template <class Change>
    __device__ __forceinline__ void combine(const ElementOperand& matrix, Change change) {
      warp.combine_matrix(acc, tile, matrix, change);
    }

    // Leaves the products in the first half of the tile.
    __device__ __forceinline__ void multiply_by_up() {
      constexpr int kPerPanel = Accumulators<kTile>::kPerPanel;
#pragma unroll
      for (auto& sums : acc.sums) {
#pragma unroll
        for (int i = 0; i < kPanels / 2 * kPerPanel; ++i) {
          const int gate = i + i / kPerPanel * kPerPanel;
          sums[i] = sums[gate] * sums[gate + kPerPanel];
        }
      }
    }

    __device__ __forceinline__ void store(bool saving) {
      if (saving || !is_stored_later) warp.store_any(acc, tile, saving);
    }
  };

  __device__ bool has_ops() const {
    return kTile.has_epilogue() && params_.level != EpilogueLevel::kBare;
  }

  __device__ void load_coefficients(const Tile& tile) {
    coefficients_ = params_.coefficients(params_.outer.in_result(tile.output_batch));
  }

  template <class Change>
  __device__ __forceinline__ void combine_matrix(Accumulators<kTile>& acc, const Tile& tile,
                                                 const ElementOperand& matrix, Change change) {
    const MatrixReader reader(params_, matrix, params_.outer(tile.output_batch));
    const int columns = reader.chunk_columns();
    const int chunks = kSlabs * tile.panels() * (columns == kPanel ? 1 : 2);
    ChunkWriter::wait_for_slots<0>();
    // One chunk is in flight while the one before it is used.
#pragma unroll 1
    for (int i = 0; i <= chunks; ++i) {
      if (i < chunks) {
        reader.fetch(slots_[i], row(tile, i % kSlabs), tile.column + i / kSlabs * columns);
      }
      ptx::copy_async_commit();
      ptx::copy_async_wait<1>();
      __syncwarp();
      if (i > 0) combine_chunk(acc, i - 1, matrix.tensor.dtype, change);
      __syncwarp();
    }
  }

  template <class Change>
  __device__ __forceinline__ void combine_chunk(Accumulators<kTile>& acc, int chunk, DType type,
                                                Change change) const {
    const Slot slot = slots_[chunk];
    const auto combine_pair = [&](float* sums, float2 elements) {
      sums[0] = change(sums[0], elements.x);
      sums[1] = change(sums[1], elements.y);
    };
    if (type == DType::kF32) {
      with_constant<0, 2 * kSlabs * kPanels>(chunk, [&](auto i) {
#pragma unroll
        for (int j = 0; j < kChunkWords; j += 2)
          combine_pair(chunk_sums<kTile, i, kChunkWords>(acc) + j, slot.read_pair(j));
      });
      return;
    }
    typename Store::Words words;
    slot.read(words);
    with_constant<0, kSlabs * kPanels>(chunk, [&](auto i) {
#pragma unroll
      for (int j = 0; j < kChunkWords; ++j) {
        combine_pair(chunk_sums<kTile, i, 2 * kChunkWords>(acc) + 2 * j,
                     type == DType::kF16 ? ptx::Pair<DType::kF16>::to_floats(words[j])
                                         : ptx::Pair<DType::kBF16>::to_floats(words[j]));
      }
    });
  }

  VectorReader<kTile> vector_;
  Coefficients coefficients_;
};

}  // namespace jaxgemm
