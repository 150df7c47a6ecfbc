// What the planner knows of Hopper's wgmma kernels: persistent blocks with a ring of stages.
#pragma once

#include <set>

#include "plan/candidates.h"
#include "plan/checks.h"

namespace jaxgemm {

struct DenseParams;

// As it stands, it describes run_block over two wide operands. A family overrides what differs.
class WgmmaKernel : public TiledKernel {
 public:
  // Completes `spec`. The name has `type` before the tile and `tags` after the cluster.
  WgmmaKernel(KernelSpec spec, const TileConfig& tile, std::string_view type,
              std::string_view tags);

  const TileConfig tile;

  bool accepts(const Checks& check) const override;
  Tier tier(const MatrixView& view, std::span<const Kernel* const> allowed) const override;
  std::string label(const Plan& plan) const override;
  std::string describe(const Explanation& explanation) const override;
  void launch(const Launch& launch) const override;

  // As the loader finds it, after any copy.
  Major loaded_major(const MatrixView& view, Role role) const {
    return tile.wants_k_major() && pads(view, role) ? Major::kK : major(view, role);
  }
  bool realigns(const MatrixView& view, Role role) const {
    return remedy == Remedy::kRealigned &&
           (tile.wants_k_major() || tile.convolves || !finds_aligned(view, role));
  }
  // The width of the sums behind that many columns.
  int64_t sum_columns(const MatrixView& view, int64_t columns) const {
    return sums_side_by_side(view) > 1 ? 2 * round_up<int64_t>(columns, kPanel) : columns;
  }

 protected:
  virtual bool accepts_types(const Checks& check) const { return check.types(); }
  // The deepest ring that fits `room` bytes, but no deeper than a block's `steps` can fill. The
  // inboxes of a cluster that shares K may take it past `room`.
  virtual StageLayout ring(const MatrixView& view, const TileOrder& order, int room,
                           int64_t steps) const;
  // The stages that keep `steps_in_flight` under way.
  virtual double wanted_stages(const Plan& plan, double steps_in_flight) const;
  // From the end of the previous kernel to the end of the plan's last, with operands not in L2.
  double microseconds(const Plan& plan, const MatrixView& view,
                      const Device& device) const override;

  std::vector<Reduction> reductions(const MatrixView& view, uint32_t slices,
                                    bool imposed) const override;
  bool streams_last_slices() const override {
    return tile.schedule == Schedule::kCooperative && !tile.is_plain() && !takes_codes();
  }
  // The budget counts tiles of 128 x 128.
  double full_waves() const override {
    return streams_last_slices() ? std::max(1.0, tile_m * tile_n / (4.0 * kPanel * kPanel)) : 1;
  }
  void add_plans(std::vector<Plan>& plans, Plan outline, const MatrixView& view,
                 const Device& device) const override;
  bool draws_items() const override { return tile.draws_items(); }
  bool slices_groups() const override { return tile.ragged == Ragged::kDepth; }
  void fit_groups(Plan& plan, const MatrixView& view, const Device& device) const override;

  DenseParams dense_params(const Launch& launch) const;
  void start(const Launch& launch, const void* params, int threads) const;

 private:
  std::set<int> heights(const MatrixView& view, const KSplit& split, const Device& device) const;
  Plan complete(Plan plan, int height, Residency residency, const MatrixView& view,
                const Device& device) const;
};

// The part of a tile that lies inside the result, and how a cluster divides it.
struct SharedTile {
  int64_t rows, columns;
  int column_unit, slices;
};

// Gives `layout`, whose stage is known, that many of them and `fixed_bytes` more.
void set_ring(StageLayout& layout, int stages, int fixed_bytes, const SharedTile& tile);

inline constexpr int kSwizzleRows = 8;

// For L2, of a or b.
uint64_t cache_policy(const Plan& plan, Role role);

// For names.
std::string schedule_tag(const TileConfig& tile);
std::string remedy_tag(Remedy remedy);

inline constexpr Remedy kRemedies[] = {Remedy::kNone, Remedy::kPadded, Remedy::kRealigned};

}  // namespace jaxgemm
