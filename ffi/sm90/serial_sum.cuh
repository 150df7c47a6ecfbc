// Sums a tile's slices of K one after another in one block, with the bits of any other reduction.
#pragma once

#include "epilogue/accumulators.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class SerialSum {
 public:
  // Runs `multiply(steps)`, which fills `acc`, for every slice but the last. Returns its length.
  template <class Multiply>
  __device__ uint32_t sum_leading_slices(const Accumulators<kTile>& acc, uint32_t steps,
                                         uint32_t slice_steps, Multiply multiply) {
    if constexpr (kTile.sums_slices_serially()) {
#pragma unroll 1
      for (; steps > slice_steps; steps -= slice_steps, has_sums_ = true) {
        multiply(slice_steps);
#pragma unroll
        for (int i = 0; i < kSums; ++i) {
          sums_[i] = has_sums_ ? sums_[i] + acc.sums[0][i] : acc.sums[0][i];
        }
      }
    }
    return steps;
  }

  __device__ void add_to_last_slice(Accumulators<kTile>& acc) const {
    if constexpr (kTile.sums_slices_serially()) {
      if (!has_sums_) return;
#pragma unroll
      for (int i = 0; i < kSums; ++i) acc.sums[0][i] += sums_[i];
    }
  }

 private:
  static constexpr int kSums = kTile.sums_slices_serially() ? Accumulators<kTile>::kPerSlab : 1;

  float sums_[kSums] = {};  // or ptxas would keep their registers through the epilogue
  bool has_sums_ = false;
};

}  // namespace jaxgemm
