// The mainloop for a few rows of 8-bit operands. It finds the transposed product, so that b is
// wgmma's register operand and needs no transposed copy, and an instruction is only as wide as a
// has rows. Each sum has the bits that the other mainloops give it.
#pragma once

#include <type_traits>

#include "blocks/k_major_multiplier.cuh"
#include "blocks/panel_transposer.cuh"
#include "blocks/step_scales.cuh"
#include "blocks/wgmma_mainloop.cuh"

namespace jaxgemm {

template <TileConfig kTile>
class SwappedMainloop {
 public:
  __device__ SwappedMainloop(const KMajorParams& params, StageDescriptors first, uint32_t warp,
                             StageReleaser<kTile.loader> releaser)
      : params_(params),
        first_a_(first.a),
        warp_(warp),
        reader_(params.form.layout == static_cast<int>(Major::kK), warp),
        releaser_(releaser),
        scales_(params) {}

  // Quads have the scale of one in each 8 rows of a, and those of their own columns of b.
  __device__ __forceinline__ void expect(const Tile& tile) {
    if (!has_block_scales()) return;
    scales_.expect(
        tile, [&](int i) { return tile.row + 8 * i + lane_group(); },
        [&](int i) { return tile.column + i / 2 * kPanel + reader_.own_row(i % 2); },
        ceil_div(rows_of(tile), 8u));
  }

  template <class Meanwhile>
  __device__ __forceinline__ void start(Accumulators<kTile>& acc, Pipeline& pipeline,
                                        uint32_t steps, const Tile& tile, Meanwhile) {
    const uint32_t rows = rows_of(tile);
    const auto with_width = [&](auto width) JAXGEMM_INLINE {
      with_constant<0, kPanels>(tile.panels() - 1, [&](auto last_panel) JAXGEMM_INLINE {
        Sum sums[last_panel + 1][decltype(width){} / 2] = {};
        run(sums, pipeline, steps, tile);
        transpose(sums, acc, pipeline.a_address(), rows);
      });
    };
    if (rows <= 16) {
      with_width(Constant<16>{});
    } else if (rows <= 32) {
      with_width(Constant<32>{});
    } else {
      with_width(Constant<64>{});
    }
    ptx::fence_async_proxy();
    release(pipeline);
  }

  __device__ void finish(Accumulators<kTile>&) const {}

 private:
  static constexpr int kPanels = kTile.b_panels();
  using Sum = std::conditional_t<kTile.arithmetic == Arithmetic::kInt8, uint32_t, float>;

  __device__ bool has_block_scales() const {
    return kTile.promotes() && params_.form.scale_use >= ScaleUse::kForEachPanel;
  }

  __device__ uint32_t rows_of(const Tile& tile) const {
    return min_of<uint32_t>(
        kTile.m, (kTile.is_grouped() ? tile.ragged.end : params_.epilogue.m()) - tile.row);
  }

  __device__ void release(Pipeline& pipeline) const {
    __syncwarp();
    releaser_.release(pipeline.stage());
    pipeline.advance();
  }

  // It keeps the last stage.
  template <int kOwnPanels, int kSums>
  __device__ __forceinline__ void run(Sum (&sums)[kOwnPanels][kSums], Pipeline& pipeline,
                                      uint32_t steps, const Tile& tile) {
    // The widest instruction leaves registers for one panel at a time.
    constexpr int kAtOnce = kSums * kOwnPanels > 32 ? 1 : kOwnPanels;
    constexpr int kOfA = kSums / 2, kOfB = 2 * kOwnPanels;
    float of_a[kOfA], of_b[kOfB];
    for (float& scale : of_a) scale = 1;
    for (float& scale : of_b) scale = 1;
    if (has_block_scales()) scales_.enter(tile, 0, kOfA / 2, kOfB);
#pragma unroll 1
    for (uint32_t step = 0;; release(pipeline)) {
      if (has_block_scales()) {
#pragma unroll
        for (int i = 0; i < kOfA; ++i)
          of_a[i] = scales_.a.of(i / 2, 2 * lane_in_group() + i % 2, step);
#pragma unroll
        for (int i = 0; i < kOfB; ++i) of_b[i] = scales_.b.of(i, lane_group(), step);
        scales_.enter(tile, step + 1, kOfA / 2, kOfB);
      }
      pipeline.wait_until_full();
      for_constants<kOwnPanels / kAtOnce>([&](auto turn) JAXGEMM_INLINE {
        constexpr int kFirst = turn * kAtOnce;
        if constexpr (kTile.promotes()) {
          float partial[kAtOnce][kSums];
          multiply<kFirst, kAtOnce>(partial, pipeline);
#pragma unroll
          for (int i = 0; i < kAtOnce * kSums; ++i) {
            const int panel = kFirst + i / kSums, j = i % kSums;
            sums[panel][j] = fmaf(of_a[j / 4 * 2 + j % 2] * of_b[2 * panel + j / 2 % 2],
                                  partial[i / kSums][j], sums[panel][j]);
          }
        } else {
          multiply<kFirst, kAtOnce>(sums + kFirst, pipeline);
        }
      });
      if (++step == steps) return;
    }
  }

  // A step of `kCount` panels. If they are to be promoted, `sums` start from zero.
  template <int kFirst, int kCount, int kSums>
  __device__ __forceinline__ void multiply(Sum (*sums)[kSums], const Pipeline& pipeline) const {
    const auto pin_sums = [&]() JAXGEMM_INLINE {
#pragma unroll
      for (int i = 0; i < kCount * kSums; ++i) ptx::pin(sums[i / kSums][i % kSums]);
    };
    ByteFragments b[kCount];
    reader_.read(pipeline.b_address() + kFirst * kPanelBytes, b);
#pragma unroll
    for (int i = 0; i < 16 * kCount; ++i) ptx::pin(b[i / 16][i / 4 % 4][i % 4]);
    const ptx::WgmmaDescriptor a = first_a_.plus(pipeline.offset());
    // The usual types come last, and so are tried first.
    constexpr int kLast = TypePair::kCount - 1;
    with_constant<0, TypePair::kCount>(
        kLast - params_.form.types.index, [&](auto index) JAXGEMM_INLINE {
          constexpr TypePair kPair{kLast - index};
          if constexpr (!kTile.promotes()) pin_sums();
          ptx::wgmma_fence();
#pragma unroll
          for (int i = 0; i < 4 * kCount; ++i) {
            const int k = i / kCount, panel = i % kCount;
            ptx::wgmma_k_major<2 * kSums, kPair.type(kB, kTile.arithmetic),
                               kPair.type(kA, kTile.arithmetic)>(
                sums[panel], b[panel][k], a.plus(k * kInstructionBytes).bits(),
                !kTile.promotes() || k > 0);
          }
          ptx::wgmma_commit();
          ptx::wgmma_wait<0>();
          pin_sums();
        });
  }

  // Through a stage, which has room for one panel's sums of the rows that it was fetched for.
  template <int kOwnPanels, int kSums>
  __device__ __forceinline__ void transpose(const Sum (&sums)[kOwnPanels][kSums],
                                            Accumulators<kTile>& acc, uint32_t stage,
                                            uint32_t rows) const {
    const auto at = [&](uint32_t row, uint32_t column) {
      return stage + (row * kPanel + (column ^ row % 8 * 8)) * sizeof(Sum);
    };
    acc.for_each([](float& sum) { sum = 0; });
#pragma unroll
    for (int panel = 0; panel < kOwnPanels; ++panel) {
      group_sync();
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        const uint32_t row = i / 4 * 8 + 2 * lane_in_group() + i % 2;
        if (row < rows)
          *ptx::shared_pointer<Sum>(at(row, reader_.own_row(i / 2 % 2))) = sums[panel][i];
      }
      group_sync();
#pragma unroll
      for (int i = 0; i < Accumulators<kTile>::kPerPanel; i += 2) {
        const uint32_t row = warp_ * kWarpRows + lane_group() + i / 2 % 2 * 8;
        float* pair = acc.sums[0] + panel * Accumulators<kTile>::kPerPanel + i;
        if (row < rows) {
          const auto [x, y] = ptx::load_shared<float2>(at(row, i / 4 * 8 + 2 * lane_in_group()));
          pair[0] = x, pair[1] = y;
        }
      }
    }
  }

  const KMajorParams& params_;
  ptx::WgmmaDescriptor first_a_;
  uint32_t warp_;
  ByteFragmentReader reader_;
  StageReleaser<kTile.loader> releaser_;
  StepScales<kTile.m / 8, 2 * kPanels> scales_;
};

}  // namespace jaxgemm
