// What the planner and the launcher know of kernels. They name no family.
//
// A family is a folder. Its family.cc has a subclass of Kernel and a function that lists the
// instances, and is free of CUDA. Its launch.cc turns a plan into the parameters of its kernel.cuh.
#pragma once

#include <memory>

#include "codes/mixed_config.h"
#include "core/device.h"
#include "plan/plan.h"

namespace jaxgemm {

// What a kernel does about an a or b that TMA cannot fetch for it.
enum class Remedy {
  kNone,
  kPadded,     // copies it into the workspace first, aligned and in the layout that it wants
  kRealigned,  // reads it where it lies, without TMA
};

// Kinds of kernel, from the best. Each may sum in an order of its own, so a later kind is taken
// only where no earlier one can run, even if it would be quicker. A tiny problem then gets the same
// bits as its larger neighbours.
enum class Tier { kHopper, kAmpereMma, kTuringMma, kWmma, kSimt, kLastResort };

// Plans of one tier with equal Numerics and equal slices of K give equal bits.
struct Numerics {
  enum Rounding {
    kPlain,
    kScaledSums,  // see Scaling::kSums
    kSplitTerms,  // see passes/split_f32.h
  };

  Rounding rounding = kPlain;
  int order = 0;  // of the terms within a slice; 0 for that of K

  bool operator==(const Numerics&) const = default;
};

// The facts that all kernels have.
struct KernelSpec {
  std::string name{};
  std::string_view instruction{};    // the second word of its name
  int instance = 0;                  // its row in its family's table
  const void* entry = nullptr;       // of its compiled code, which many names may share
  const void* bare_entry = nullptr;  // any twin of that for a product with no epilogue
  int min_compute_capability = kHopper, max_compute_capability = kHopper;
  bool takes_anything = false;  // however slowly, and whatever the rest says

  DType dtype{};                        // of a and b, or of the wide one
  std::optional<DType> second_dtype{};  // that either may have instead
  Precision precision{};
  Codes codes{};
  Numerics numerics{};
  bool takes_ragged_rows = false, takes_ragged_depth = false;

  int tile_m = 1, tile_n = 1, depth = 1;  // of a stage
  ClusterShape cluster{};
  // Whether a tile holds a gate's panels beside up's. Otherwise it takes each in its turn.
  bool has_gate_beside_up = false;

  std::optional<std::array<Major, 2>> layout{};  // of a and b, if it takes only one
  bool needs_k_major[2] = {};
  int alignment_bytes = 1;  // of the base address, row pitch and batch strides of a and b
  int load_bytes[2] = {};   // of a and b, where they are fixed and may differ
  Remedy remedy = Remedy::kRealigned;
  PassKind copier = PassKind::kPadding;  // with Remedy::kPadded
  // Where no kernel can run a problem, the reason given is that of the most general.
  int generality = 0;

  bool runs_on(const Device& device) const {
    return device.compute_capability >= min_compute_capability &&
           device.compute_capability <= max_compute_capability;
  }
  bool takes_codes() const { return codes != Codes::kNone; }
  bool is_grouped() const { return takes_ragged_rows || takes_ragged_depth; }
  bool takes(Ragged ragged) const {
    if (ragged == Ragged::kNone) return !is_grouped();
    return ragged == Ragged::kRows ? takes_ragged_rows : takes_ragged_depth;
  }
  bool takes(DType type) const { return type == dtype || type == second_dtype; }
  // Whether it runs any product whose a and b are stored in these types.
  bool takes(DType a, DType b) const {
    if (takes_codes()) return (takes(a) && is_code(b)) || (is_code(a) && takes(b));
    return takes_anything || (takes(a) && takes(b));
  }

  // In memory.
  Major major(const MatrixView& view, Role role) const {
    return layout ? (*layout)[role] : view.major(role);
  }
  const Axis& inner_axis(const MatrixView& view, Role role) const {
    return major(view, role) == Major::kK ? view.k : view.free_axis(role);
  }
  const Axis& row_axis(const MatrixView& view, Role role) const {
    return major(view, role) == Major::kK ? view.free_axis(role) : view.k;
  }
  // The operand whose free axis a tile's rows are.
  Role row_operand(const MatrixView& view) const {
    return takes_codes() ? narrow_role(view.tensors).value() : kA;
  }
  // The ragged rows of a tile.
  int strip_rows() const { return takes_codes() ? tile_n : tile_m; }
  int sums_side_by_side(const MatrixView& view) const {
    return has_gate_beside_up ? view.members() : 1;
  }
  // Of the result, or of the wide operand's free axis, in a tile.
  int tile_columns(const MatrixView& view) const { return tile_n / sums_side_by_side(view); }

  // Whether TMA can read a or b where it lies.
  bool finds_aligned(const MatrixView& view, Role role) const {
    return alignment_class(view, role, inner_axis(view, role)) == kVectorBytes;
  }
  // Whether a or b would have to be copied for a TMA loader.
  bool needs_remedy(const MatrixView& view, Role role) const {
    return !finds_aligned(view, role) || copier == PassKind::kSplitting ||
           (needs_k_major[role] && view.major(role) != Major::kK);
  }
  bool pads(const MatrixView& view, Role role) const {
    return remedy == Remedy::kPadded && needs_remedy(view, role);
  }
};

// What a plan must keep to.
struct Limits {
  int64_t slice_steps = 0;  // 0 leaves the slices of K open
  bool streamed = false;
  int64_t workspace_bytes = Request{}.workspace_bytes;
};

struct Checks;
struct Explanation;

class Kernel : public KernelSpec {
 public:
  explicit Kernel(KernelSpec spec) : KernelSpec(std::move(spec)) {}
  virtual ~Kernel() = default;

  // Whether it can run the problem. It says why not through `check`.
  virtual bool accepts(const Checks& check) const = 0;
  // Among the kernels that the caller allows.
  virtual Tier tier(const MatrixView& view, std::span<const Kernel* const> allowed) const = 0;
  // The ways to run a problem that it accepts, each with its cost. If there is none, `why_not` gets
  // the reason.
  virtual std::vector<Plan> candidates(const MatrixView& view, const Device& device,
                                       const Limits& limits, std::string* why_not) const = 0;
  // Its plan for PassKind::kExactTiles, if it is the kernel for that.
  virtual Plan exact_plan(const MatrixView&, const Device&) const { return {}; }
  // Its estimate of a plan of its own that has been changed since.
  virtual double microseconds(const Plan& plan, const MatrixView&, const Device&) const {
    return plan.microseconds;
  }
  // What tells its plans apart, as in "4x16-cluster-half": 4 slices of 16 steps.
  virtual std::string label(const Plan& plan) const { return plan.label(); }
  // Remarks on a plan of its own that was chosen, each after "; ".
  virtual std::string describe(const Explanation&) const { return ""; }

  // All that `launch` may start.
  virtual std::vector<const void*> entries() const {
    return {entry, bare_entry ? bare_entry : entry};
  }
  // Throws CudaError.
  virtual void launch(const Launch& launch) const = 0;
};

using Kernels = std::vector<std::unique_ptr<Kernel>>;
// Its kernels for that kind of product. Of plans that cost the same the planner takes the first.
using Family = Kernels (*)(Kind kind);

// "kn" for a K-major a and an N-major b.
inline std::string layout_name(Major a_major, Major b_major) {
  return {a_major == Major::kK ? 'k' : 'm', b_major == Major::kK ? 'k' : 'n'};
}

}  // namespace jaxgemm
