// Multiplies the pipeline's stages into one consumer group's accumulators, in the order of k.
#pragma once

#include "blocks/accumulators.cuh"
#include "blocks/pipeline.cuh"
#include "blocks/unroll.cuh"

namespace jaxgemm {

template <TileConfig kTile, DType kType, Major kAMajor, Major kBMajor>
class WgmmaMainloop {
 public:
  __device__ WgmmaMainloop(int first_slab, int cluster_size)
      : a_offset_(first_slab * kPanelBytes), cluster_size_(cluster_size) {}

  // Returns with the last step still running. `meanwhile(step)` runs while the tensor cores work.
  // Nothing may touch the accumulators until `finish` returns.
  template <class Meanwhile>
  __device__ void start(Accumulators<kTile>& acc, Pipeline<kTile>& pipeline, uint32_t steps,
                        int panels, Meanwhile meanwhile) {
    acc.pin();
    // ptxas serializes wgmma if the loop might not run at all.
    uint32_t step = 0;
#pragma unroll 1
    do {
      pipeline.wait_until_full();
      with_constant<1, kTile.b_panels() + 1>(
          panels, [&](auto width) { multiply_stage<width * kPanel>(acc, pipeline, step > 0); });
      ptx::wgmma_wait<1>();
      if (step > 0) pipeline.release(running_, cluster_size_);
      running_ = pipeline.stage();
      pipeline.advance();
      meanwhile(step);
    } while (++step < steps);
  }

  __device__ void finish(Accumulators<kTile>& acc, const Pipeline<kTile>& pipeline) const {
    ptx::wgmma_wait<0>();
    acc.pin();
    pipeline.release(running_, cluster_size_);
  }

 private:
  static constexpr int kInstructionK = 16;

  // In the descriptor's units of 16 bytes.
  template <Major kMajor>
  static constexpr int kInstructionStride =
      kInstructionK * (kMajor == Major::kK ? bytes_of(kType) : kSwizzleBytes) / 16;

  template <int kN>
  __device__ void multiply_stage(Accumulators<kTile>& acc, const Pipeline<kTile>& pipeline,
                                 bool accumulate) const {
    // One descriptor serves both majors: panels follow each other, in groups of 8 swizzled rows.
    const auto a = ptx::wgmma_descriptor(pipeline.a_address() + a_offset_, kPanelBytes, 1024);
    const auto b = ptx::wgmma_descriptor(pipeline.b_address(), kPanelBytes, 1024);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kTileK / kInstructionK; ++k) {
#pragma unroll
      for (int slab = 0; slab < kTile.slabs(); ++slab) {
        ptx::wgmma<kN, kType, kAMajor == Major::kMN, kBMajor == Major::kMN>(
            acc.sums[slab], a + slab * kPanelBytes / 16 + k * kInstructionStride<kAMajor>,
            b + k * kInstructionStride<kBMajor>, accumulate || k > 0);
      }
    }
    ptx::wgmma_commit();
  }

  uint32_t a_offset_;
  int cluster_size_;
  uint32_t running_ = 0;  // the stage whose products are in flight
};

}  // namespace jaxgemm
