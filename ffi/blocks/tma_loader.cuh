// Fills the pipeline with TMA, from one thread. TMA zero-fills whatever lies past an edge.
#pragma once

#include "blocks/params.h"
#include "blocks/pipeline.cuh"
#include "ptx/tma.cuh"

namespace jaxgemm {

// One operand's panels of one tile. The `kSharers` blocks that need them fetch them in turn.
template <Major kMajor, int kMostPanels, int kSharers>
class PanelFetcher {
 public:
  __device__ PanelFetcher(const TmaOperand& operand, uint32_t first, uint32_t panels, uint32_t rank)
      : operand_(operand), own_(kSharers > 1 ? rank : 0), first_(first), panels_(panels) {}

  __device__ void load(uint32_t to, uint32_t k, const OuterIndexer::Index& outer,
                       uint32_t barrier) const {
    for_each_own(k, outer, [&](uint32_t panel, ptx::TmaCoordinates at) {
      if constexpr (kSharers > 1) {
        ptx::tma_load_multicast(to + panel * kPanelBytes, operand_.map, at, barrier,
                                (1 << kSharers) - 1);
      } else {
        ptx::tma_load(to + panel * kPanelBytes, operand_.map, at, barrier);
      }
    });
  }

 private:
  template <class Visit>
  __device__ void for_each_own(uint32_t k, const OuterIndexer::Index& outer, Visit visit) const {
    const uint32_t (&mask)[kOuterAxes] = operand_.outer_mask;
#pragma unroll
    for (uint32_t i = 0; i < kMostPanels; i += kSharers) {
      const uint32_t panel = own_ + i, mn = first_ + panel * kPanel;
      if (panel >= panels_) break;
      visit(panel, {kMajor == Major::kK ? k : mn,
                    kMajor == Major::kK ? mn : k,
                    {outer.at[0] & mask[0], outer.at[1] & mask[1], outer.at[2] & mask[2]}});
    }
  }

  const TmaOperand& operand_;
  uint32_t own_, first_, panels_;
};

template <TileConfig kTile, Major kAMajor, Major kBMajor>
class TmaLoader {
 public:
  __device__ TmaLoader(const LoaderParams& params, ClusterShape cluster, uint32_t rank)
      : params_(params), cluster_(cluster), rank_(rank) {}

  __device__ void prefetch_maps() const {
    ptx::prefetch_tensor_map(params_.a.map);
    ptx::prefetch_tensor_map(params_.b.map);
  }

  __device__ void load(const Tile& tile, OuterIndexer::Index outer,
                       Pipeline<kTile>& pipeline) const {
    const uint32_t bytes = (kTile.a_panels() + tile.panels) * kPanelBytes;
    const uint32_t k_end = params_.k_tiles * kTileK;
    with_fetchers(tile, [&](const auto& a, const auto& b) {
#pragma unroll 1
      for (uint32_t i = 0; i < params_.outer_k; ++i, ++outer.at[kOuterAxes - 1]) {
#pragma unroll 1
        for (uint32_t k = 0; k < k_end; k += kTileK, pipeline.advance()) {
          const uint32_t barrier = pipeline.acquire(bytes);
          a.load(pipeline.a_address(), k, outer, barrier);
          b.load(pipeline.b_address(), k, outer, barrier);
        }
      }
    });
  }

 private:
  // One thread must keep pace with the tensor cores, so the cluster's shape is settled outside
  // the loop over k.
  template <class Body>
  __device__ void with_fetchers(const Tile& tile, Body body) const {
    if (cluster_.m > 1) {
      with_sharers<1, 2>(tile, body);
    } else if (cluster_.n > 1) {
      with_sharers<2, 1>(tile, body);
    } else {
      with_sharers<1, 1>(tile, body);
    }
  }

  template <int kASharers, int kBSharers, class Body>
  __device__ void with_sharers(const Tile& tile, Body body) const {
    body(PanelFetcher<kAMajor, kTile.a_panels(), kASharers>(params_.a, tile.row, kTile.a_panels(),
                                                            rank_),
         PanelFetcher<kBMajor, kTile.b_panels(), kBSharers>(params_.b, tile.column, tile.panels,
                                                            rank_));
  }

  const LoaderParams& params_;
  ClusterShape cluster_;
  uint32_t rank_;
};

}  // namespace jaxgemm
