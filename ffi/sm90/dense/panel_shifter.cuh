// The second move for a misaligned operand, made by the consumer warps while their last wgmma
// runs: each row that PanelCopier left in a stage slides down by its distance from alignment.
// Rows 8 apart slide equally far, so each warp takes whole classes of them.
#pragma once

#include "device/misaligned.cuh"
#include "device/unroll.cuh"
#include "ptx/memory.cuh"
#include "ptx/tma.cuh"
#include "sm90/roles.cuh"

namespace jaxgemm {

template <TileConfig kTile, Major kAMajor, Major kBMajor>
class PanelShifter {
 public:
  __device__ PanelShifter(const LoaderParams& params, uint32_t warp)
      : params_(params), warp_(warp) {}

  // Makes a full stage fit for wgmma. Every consumer warp of the block calls it.
  __device__ void prepare(const Pipeline& pipeline, const Tile& tile) const {
    if constexpr (kTile.loader == Loader::kRealigning) {
      const auto excess = ptx::load_shared<uint2>(pipeline.note_address());
      const uint32_t spill = pipeline.extra_address();
      if (params_.a.is_realigned()) {
        const uint32_t rows =
            (kAMajor == Major::kK ? params_.a.rows.count : params_.a.rows.length) - tile.row;
        with_constant<1, kTile.a_panels() + 1>(
            rows > kPanel ? kTile.a_panels() : 1, [&](auto panels) {
              shift<kAMajor, panels>(params_.a.rows, pipeline.a_address(), spill, excess.x);
            });
      }
      if (params_.b.is_realigned()) {
#pragma unroll 1
        for (int twin = params_.gated; twin >= 0; --twin) {
          with_constant<1, kTile.b_panels() + 1>(
              params_.gated ? 1 : tile.panels(), [&](auto panels) {
                shift<kBMajor, panels>(params_.b.rows, pipeline.b_address() + twin * kPanelBytes,
                                       spill + (kTile.a_panels() + twin) * kSpillBytes,
                                       excess.y + twin * params_.b.twin_distance);
              });
        }
      }
      ptx::fence_async_proxy();
      NamedBarriers<kTile>::stage().sync();
    }
  }

 private:
  static constexpr int kWarps = kTile.consumer_groups() * kGroupWarps, kClasses = 8;

  template <Major kMajor, int kPanels>
  __device__ void shift(const Rows& rows, uint32_t panels, uint32_t spill, uint32_t excess) const {
    // A warp covers 4 rows of a class at once, and so half a panel.
    constexpr int kPasses = 2 * kPanels;
    const uint32_t piece = lane_index() % kRowPieces;
    const bool is_last = piece + 1 == kRowPieces;
#pragma unroll
    for (int turn = 0; turn < kClasses / kWarps; ++turn) {
      const uint32_t first = warp_ + turn * kWarps,
                     row = first + lane_index() / kRowPieces * kClasses;
      const uint32_t bytes = (excess + first * static_cast<uint32_t>(rows.pitch)) % kVectorBytes;
      if (bytes == 0) continue;
      const uint32_t own = panels + swizzled_piece(row, piece);
      const uint32_t next =
          panels + (is_last ? kPanelBytes : 0) + swizzled_piece(row, (piece + 1) % kRowPieces);
      uint4 low[kPasses], high[kPasses];
#pragma unroll
      for (int i = 0; i < kPasses; ++i) {
        low[i] = ptx::load_shared<uint4>(own + i * kPanelBytes / 2);
        const bool runs_on = kMajor == Major::kMN && i + 2 < kPasses;
        high[i] = ptx::load_shared<uint4>(runs_on || !is_last
                                              ? next + i * kPanelBytes / 2
                                              : spill + row * kVectorBytes + i * kSpillBytes / 2);
      }
      __syncwarp();
      with_constant<0, 4>(bytes / 4, [&](auto words) {
#pragma unroll
        for (int i = 0; i < kPasses; ++i) {
          ptx::store_shared(own + i * kPanelBytes / 2,
                            shift_bytes<words>(low[i], high[i], bytes % 4 * 8));
        }
      });
    }
  }

  const LoaderParams& params_;
  uint32_t warp_;
};

}  // namespace jaxgemm
