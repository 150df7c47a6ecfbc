#pragma once

#include <limits>
#include <string>

#include "plan/workspace.h"
#include "schedule/grouped_order.h"
#include "sm90/stage_layout.h"

namespace jaxgemm {

// What the caller asks of a plan.
struct Request {
  // That the kernel's name must match; empty for any. A last "@LABEL" asks for one of its plans.
  std::string glob;
  int64_t split_k = 0;  // slices of K; 0 leaves it to the planner
  bool batch_invariant = false;
  int64_t workspace_bytes = std::numeric_limits<int64_t>::max();  // on hand
  double share = 1;  // of the GPU, where other products run beside it
};

// How much of an SM a block takes.
enum class Residency {
  kWhole,
  kHalf,    // the rest is left for the next kernel, which then starts early
  kPaired,  // two blocks of this kernel share it
};

struct Plan {
  const KernelSpec* kernel = nullptr;  // none if nothing that matches can run the problem
  double microseconds = 0;             // the cost model's estimate
  // The rest is for tiled kernels.
  TileOrder order{};
  StageLayout stages{};
  ThreadblockMemory memory{};  // in place of `stages`, for a threadblock kernel
  WorkspaceLayout workspace{};
  Residency residency = Residency::kWhole;
  // For a and b: it passes through once, and should not push anything else out of L2.
  bool evicts_first[2] = {};

  // In a workspace at that address.
  GroupedOrder groups(uintptr_t address) const {
    if (!kernel->is_grouped) return {};
    return {reinterpret_cast<GroupTable*>(address + workspace.table_offset()), order.matrix_items};
  }
  int shared_bytes() const { return std::max(stages.shared_bytes, memory.bytes); }
};

}  // namespace jaxgemm
