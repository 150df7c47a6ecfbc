// The search that tiled kernels share: over the ways to divide K, within the workspace.
#pragma once

#include "plan/workspace.h"

namespace jaxgemm {

inline int shared_room(const Device& device, Residency residency) {
  return device.shared_room(residency == Residency::kWhole ? 1 : 2);
}

class TiledKernel : public Kernel {
 public:
  using Kernel::Kernel;

  std::vector<Plan> candidates(const MatrixView& view, const Device& device, const Limits& limits,
                               std::string* why_not) const override;

  TileGrid grid(const MatrixView& view) const;

 protected:
  // The ways in which it can add that many slices, which are more than one. `imposed` says that the
  // slices serve to keep an order of summation, and not to gain speed.
  virtual std::vector<Reduction> reductions(const MatrixView& view, uint32_t slices,
                                            bool imposed) const = 0;
  // A block's steps under Reduction::kStream, or 0 if it cannot or need not stream.
  virtual int64_t stream_run(const TileGrid&, int64_t /*steps*/, const Device&) const { return 0; }
  // Whether spare blocks can take all the short last slices of K: see TileOrder.
  virtual bool streams_last_slices() const { return false; }
  virtual WorkspaceLayout workspace(const MatrixView& view, const KSplit& split) const {
    return make_workspace_layout(*this, view, split);
  }
  // Of tiles, past which dividing K cannot pay.
  virtual double full_waves() const { return 1; }
  // Completes `outline`, which has its split and its workspace, in each way that is worth pricing.
  virtual void add_plans(std::vector<Plan>& plans, Plan outline, const MatrixView& view,
                         const Device& device) const = 0;

  // Whether a block of a grouped product draws each next item from a counter.
  virtual bool draws_items() const { return false; }
  // Whether it can cut each group of a ragged K into slices.
  virtual bool slices_groups() const { return false; }
  // Lays out for any sizes what was priced for typical groups.
  virtual void fit_groups(Plan& plan, const MatrixView& view, const Device& device) const = 0;
  // For at most that many blocks. Its items are the most that any sizes can give.
  TileOrder grouped_order(const MatrixView& view, const KSplit& split, int64_t blocks) const;

  // For a product without groups. These sum K in one slice, with any workspace.
  std::vector<Plan> unsplit_plans(const MatrixView& view, const Device& device,
                                  std::string* why_not) const {
    return search(view, device, {view.steps()}, why_not);
  }

 private:
  std::vector<KSplit> splits(const MatrixView& view, const Device& device,
                             const Limits& limits) const;
  std::vector<Plan> search(const MatrixView& view, const Device& device, const Limits& limits,
                           std::string* why_not) const;
  std::vector<KSplit> grouped_splits(const MatrixView& view, const Device& device,
                                     const Limits& limits) const;
  std::vector<Plan> typical_plans(const MatrixView& view, const Device& device, int64_t slices,
                                  std::string* why_not) const;
  std::vector<Plan> grouped_plans(const MatrixView& view, const Device& device,
                                  const Limits& limits, std::string* why_not) const;
};

}  // namespace jaxgemm
