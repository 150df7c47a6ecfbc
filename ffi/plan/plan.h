#pragma once

#include <limits>
#include <numeric>

#include "device/stage_layout.h"
#include "schedule/grouped_order.h"

struct CUstream_st;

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

// The launches that a plan may have, in their order.
enum class PassKind {
  kPadding,    // copies misaligned operands into the workspace
  kRepacking,  // likewise, and makes them K-major
  kSplitting,  // likewise, with f32 as two terms
  kGroupTable,
  kProduct,
  kFinish,      // adds the slices of K, and runs the epilogue
  kExactTiles,  // computes the tiles again that split f32 has flagged
};

// XLA gives each call its own workspace, so calls share nothing.
struct WorkspaceLayout {
  enum Section { kCopyOfA, kCopyOfB, kNotesOfA, kNotesOfB, kFlags, kPartials, kGroups, kEnd };
  static constexpr int64_t kAlignment = 256;  // of the copies and the partial sums

  int64_t sizes[kEnd] = {};  // in bytes

  static Section copy_of(Role operand) { return Section(kCopyOfA + int{operand}); }
  static Section notes_of(Role operand) { return Section(kNotesOfA + int{operand}); }

  int64_t offset(Section section) const {
    const int64_t copies = std::reduce(sizes, sizes + std::min(section, kPartials));
    return section < kPartials
               ? copies
               : std::reduce(sizes + kPartials, sizes + section, round_up(copies, kAlignment));
  }
  int64_t bytes() const { return offset(kEnd); }
  bool has_copy(Role operand) const { return sizes[copy_of(operand)] > 0; }
  int64_t copied_bytes() const { return sizes[kCopyOfA] + sizes[kCopyOfB]; }
  int64_t partial_bytes() const { return sizes[kPartials]; }
};

class Kernel;

struct Plan {
  const Kernel* kernel = nullptr;  // none if nothing that matches can run the problem
  double microseconds = 0;         // the cost model's estimate
  TileOrder order{};
  StageLayout stages{};
  WorkspaceLayout workspace{};
  Residency residency = Residency::kWhole;
  // For a and b: it passes through once, and should not push anything else out of L2.
  bool evicts_first[2] = {};

  std::vector<PassKind> passes() const;
  std::string label() const;
  int shared_bytes() const { return stages.shared_bytes; }
};

// A plan on real buffers.
struct Launch {
  const Plan& plan;
  // Where the product finds a and b, and where it puts its sums. Either may be in the workspace.
  MatrixView input, output;
  uintptr_t workspace;
  CUstream_st* stream;
  uintptr_t chosen_tiles = 0;  // if given, flags for the only tiles to compute

  uintptr_t address_of(WorkspaceLayout::Section section) const {
    return workspace + plan.workspace.offset(section);
  }
  GroupedOrder groups() const {
    if (!input.is_grouped()) return {};
    return {reinterpret_cast<GroupTable*>(address_of(WorkspaceLayout::kGroups)),
            plan.order.matrix_items, FastDivmod(plan.order.split.slices())};
  }
  // A product finds its first tile before it waits for the kernel before it, which may write an
  // index.
  bool may_start_early() const { return !input.is_stacked(); }
};

}  // namespace jaxgemm
