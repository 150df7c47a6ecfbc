// A warp's 16 rows of packed codes against every column, widened in registers as on Hopper.
#pragma once

#include "blocks/packed_widener.cuh"
#include "blocks/threadblock/mma_warp.cuh"
#include "blocks/threadblock/params.h"

namespace jaxgemm {

template <ThreadblockConfig kConfig>
using ThreadblockWidener = PackedWidener<kConfig.mixed(), kConfig.type, CodeParams>;

// A step is one of the widener's batches.
template <ThreadblockConfig kConfig, int kForm>
class PackedWarp {
 public:
  using Sums = MmaSums<kConfig>;
  static constexpr int kSteps = 2;

  __device__ PackedWarp(Sums& sums, ThreadblockWidener<kConfig>& widener, OperandTile columns)
      : sums_(sums), widener_(widener), columns_(columns, kConfig.columns_offset(), 0) {}

  template <int kStep>
  __device__ __forceinline__ void read(uint32_t stage) {
    widener_.template fetch<kForm, kStep>(Stage{stage});
#pragma unroll
    for (int i = 0; i < kInstructions; ++i)
      columns_.read(stage, kStep * kInstructions + i, b_[kStep][i]);
  }

  template <int kStep>
  __device__ __forceinline__ void multiply() {
    Batch<kMixed> batch;
    widener_.template widen<kForm, kStep>(batch, 0);
#pragma unroll
    for (int i = 0; i < kInstructions; ++i) {
      sums_.add_products(0, batch[i / kStepInstructions].pairs + i % kStepInstructions * 4,
                         b_[kStep][i]);
    }
  }

 private:
  static constexpr MixedConfig kMixed = kConfig.mixed();
  static constexpr int kInstructions = kConfig.depth / kSteps / kInstructionK;
  static constexpr int kScalesOffset = kConfig.scales_offset();
  static_assert(kMixed.round_steps() == kMixed.stage_steps && kConfig.tile.m == kMixedRows &&
                kConfig.warp.m == kWarpRows && kConfig.warp_columns() == 1);

  struct Stage {
    uint32_t address;

    __device__ uint32_t a_address() const { return address; }
    __device__ uint32_t extra_address() const { return address + kScalesOffset; }
  };

  Sums& sums_;
  ThreadblockWidener<kConfig>& widener_;
  FragmentReader<kConfig.type, false> columns_;
  uint32_t b_[kSteps][kInstructions][Sums::kColumnUnits][4];
};

}  // namespace jaxgemm
