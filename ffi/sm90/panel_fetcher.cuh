// Fetches one operand's panels with TMA, which zero-fills whatever lies past an edge.
#pragma once

#include "device/params.h"
#include "ptx/tma.cuh"

namespace jaxgemm {

// Walks a tile's steps along the contracted axes.
template <int kDepth = kTileK, Ragged kRagged = Ragged::kNone>
struct KCursor {
  uint32_t k, k_end;
  OuterIndex outer;

  __device__ KCursor(const LoaderParams& params, const Tile& tile)
      : k_end(params.inner_steps.divisor() * kDepth), outer(params.outer.likely_first(tile.batch)) {
    const auto [outer_k, step] = params.inner_steps(tile.first_step);
    outer.at[kOuterAxes - 1] += outer_k;
    k = step * kDepth;
  }

  __device__ void advance() {
    k += kDepth;
    if (k == k_end) {
      k = 0;
      ++outer.at[kOuterAxes - 1];
    }
  }
};

// See kMappedRows.
template <int kDepth, Ragged kRagged>
  requires(kRagged != Ragged::kNone)
struct KCursor<kDepth, kRagged> {
  uint32_t k;
  OuterIndex outer;

  __device__ KCursor(const LoaderParams&, const Tile& tile)
      : k(kRagged == Ragged::kDepth ? kMappedRows - tile.ragged.length() : 0),
        outer{{tile.batch, kMappedRows, tile.ragged.end}} {}

  __device__ void advance() { k += kDepth; }
};

// The `kSharers` blocks that need these panels fetch them in turn, each for all. The odd panels of
// a gated b are its twin's.
template <Major kMajor, int kMostPanels, int kSharers = 1>
class PanelFetcher {
 public:
  __device__ PanelFetcher(const OperandParams& operand, uint32_t first, uint32_t panels,
                          uint32_t rank = 0, bool gated = false)
      : operand_(operand), own_(kSharers > 1 ? rank : 0), panels_(panels), gated_(gated) {
    const uint32_t end = kMajor == Major::kK ? operand.rows.count : operand.rows.length;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      // Filling is slower than fetching, and nothing is stored for a panel past the edge.
      const uint32_t start = first + ((own_ + turn * kSharers) >> gated_) * kPanel;
      starts_[turn] = start < end ? start : 0;
    }
  }

  // That reach each of the blocks in a step.
  __device__ uint32_t bytes() const { return panels_ * operand_.box_bytes; }

  template <class Cursor>
  __device__ void load(uint32_t to, const Cursor& cursor, uint32_t barrier) const {
    const auto& mask = operand_.outer_mask;
    const auto& outer = cursor.outer.at;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const uint32_t panel = own_ + turn * kSharers, mn = starts_[turn];
      if ((turn > 0 || kSharers > 1) && panel >= panels_) break;
      const ptx::TmaCoordinates at{kMajor == Major::kK ? cursor.k : mn,
                                   kMajor == Major::kK ? mn : cursor.k,
                                   {outer[0] & mask[0], outer[1] & mask[1], outer[2] & mask[2]}};
      const CUtensorMap& map = operand_.maps[panel & gated_];
      if constexpr (kSharers > 1) {
        ptx::tma_load_multicast(to + panel * kPanelBytes, map, at, barrier, (1 << kSharers) - 1,
                                operand_.cache_policy);
      } else {
        ptx::tma_load(to + panel * kPanelBytes, map, at, barrier, operand_.cache_policy);
      }
    }
  }

 private:
  static constexpr int kTurns = ceil_div(kMostPanels, kSharers);

  const OperandParams& operand_;
  uint32_t own_, panels_, gated_, starts_[kTurns];
};

}  // namespace jaxgemm
