#pragma once

#include "plan/family.h"

namespace jaxgemm {

inline constexpr int kDirectTileM = 16, kDirectTileN = 8;
inline constexpr int kDirectMostWarps = 16;

// A block takes one tile with a warp for each slice of K or, unsplit, a tile for each warp.
struct DirectGrid {
  int64_t tiles, blocks;
  int warps;

  DirectGrid(const MatrixView& view, const KSplit& split)
      : tiles(extent(view.batch) * ceil_div<int64_t>(view.m.size, kDirectTileM) *
              ceil_div<int64_t>(view.n.size, kDirectTileN)) {
    // Few tiles are spread over as many SMs as they can use.
    constexpr int64_t kTilesToShareBlocks = 256;
    const bool is_split = split.slices() > 1;
    warps = is_split ? std::min<uint32_t>(split.slices(), kDirectMostWarps)
                     : std::clamp<int64_t>(tiles / kTilesToShareBlocks, 1, kGroupWarps);
    blocks = is_split ? tiles : ceil_div<int64_t>(tiles, warps);
  }
};

// For products so small that latency is all that counts.
class DirectKernel : public Kernel {
 public:
  using Kernel::Kernel;

  bool accepts(const Checks& check) const override;
  Tier tier(const MatrixView& view, std::span<const Kernel* const> allowed) const override;
  std::vector<Plan> candidates(const MatrixView& view, const Device& device, const Limits& limits,
                               std::string* why_not) const override;
  std::vector<const void*> entries() const override;
  void launch(const Launch& launch) const override;
};

}  // namespace jaxgemm
