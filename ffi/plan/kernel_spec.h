// What a kernel instance needs, as data.
#pragma once

#include <string>

#include "core/device.h"
#include "portable/config.h"
#include "problem/matrix_view.h"

namespace jaxgemm {

enum class Family { kReference, kDirect, kWgmma, kMixed, kThreadblock };

// What a kernel does about an a or b that TMA cannot fetch for it.
enum class Remedy {
  kNone,
  kPadded,     // copies it into the workspace first, aligned and in the layout that it wants
  kRealigned,  // reads it where it lies, without TMA
};

struct KernelSpec {
  std::string name{};
  Family family;
  int min_compute_capability = 0, max_compute_capability = 0;
  int alignment_bytes = 0;  // of the base address, row pitch and batch strides of a and b
  // Of a and b, or of the wide one, for all but the reference kernel.
  DType dtype{};
  Precision precision{};
  // The rest describes tiled kernels.
  Major a_major{}, b_major{};  // of a dense 16-bit wgmma kernel; the others take any
  TileConfig tile{};
  int tile_n = 0;
  ClusterShape cluster{};
  Remedy remedy{};
  int instance = 0;  // in the table of instances

  MixedConfig mixed{};
  ThreadblockConfig threadblock{};
  int load_bytes[2] = {};  // of a and b, in a dense threadblock kernel; 0 for the widest possible
  bool is_grouped = false;
  const void* entry = nullptr;  // of its compiled code, which many names may share

  // Only Hopper's dense kernels have the ragged axis compiled in.
  bool takes(Ragged ragged) const {
    if (!is_grouped) return ragged == Ragged::kNone;
    return family == Family::kWgmma ? ragged == tile.ragged
           : takes_codes()          ? ragged == Ragged::kRows
                                    : ragged != Ragged::kNone;
  }
  // Of K, from one tap of a convolution to the next. Where TMA could run, gathering keeps the same
  // channels together in an instruction, and so gives the same bits.
  int64_t tap_pitch(const MatrixView& view) const {
    constexpr int kVector = kVectorBytes / 2;
    return round_up<int64_t>(view.k.size, tile.loader == Loader::kTma  ? kTileK
                                          : view.k.size % kVector == 0 ? kInstructionK
                                                                       : kVector);
  }
  // The ragged rows of a tile.
  int strip_rows() const { return takes_codes() ? tile_n : tile.m; }
  bool is_threadblock() const { return family == Family::kThreadblock; }
  bool takes_codes() const { return family == Family::kMixed || threadblock.codes != Codes::kNone; }
  int threads() const {
    if (is_threadblock()) return threadblock.threads();
    return family == Family::kMixed ? mixed.threads() : tile.threads();
  }
  // Of a stage.
  int depth() const {
    if (is_threadblock()) return threadblock.depth;
    return family == Family::kMixed ? mixed.stage_k() : tile.depth();
  }
  // As a or b of a dense product.
  bool takes(DType type) const {
    if (!tile.wants_k_major()) return type == dtype;
    return is_fp8(dtype)             ? is_fp8(type)
           : is_8_bit_integer(dtype) ? is_8_bit_integer(type)
                                     : type == dtype;
  }
  // Whether it runs any product whose a and b are stored in these types.
  bool takes(DType a, DType b) const {
    if (family == Family::kReference) return true;
    if (takes_codes()) return (takes(a) && is_code(b)) || (is_code(a) && takes(b));
    return takes(a) && takes(b);
  }
  bool has_one_layout() const { return family == Family::kWgmma && !tile.wants_k_major(); }
  // In memory.
  Major major(const MatrixView& view, Role role) const {
    return !has_one_layout() ? view.major(role) : role == kA ? a_major : b_major;
  }
  // As the loader finds it, after any copy.
  Major loaded_major(const MatrixView& view, Role role) const {
    return tile.wants_k_major() && pads(view, role) ? Major::kK : major(view, role);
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
  // A dense wgmma tile holds a gate's panels beside up's. Any other takes each in its turn.
  int sums_side_by_side(const MatrixView& view) const {
    return family == Family::kWgmma ? view.members() : 1;
  }
  // Of the result, or of the wide operand's free axis, in a tile.
  int tile_columns(const MatrixView& view) const { return tile_n / sums_side_by_side(view); }
  // The width of the sums behind that many columns.
  int64_t sum_columns(const MatrixView& view, int64_t columns) const {
    return sums_side_by_side(view) > 1 ? 2 * round_up<int64_t>(columns, kPanel) : columns;
  }
  // Whether TMA can read a or b where it lies.
  bool finds_aligned(const MatrixView& view, Role role) const;
  // Whether a or b would have to be copied for its TMA loader, and what it does about that.
  bool needs_remedy(const MatrixView& view, Role role) const;
  bool pads(const MatrixView& view, Role role) const {
    return remedy == Remedy::kPadded && needs_remedy(view, role);
  }
  bool realigns(const MatrixView& view, Role role) const {
    return remedy == Remedy::kRealigned &&
           (tile.wants_k_major() || tile.convolves || !finds_aligned(view, role));
  }
};

// The second word of its name.
std::string_view family_name(const KernelSpec& kernel);

// "kn" for a K-major a and an N-major b.
std::string layout_name(Major a_major, Major b_major);

inline bool runs_on(const KernelSpec& kernel, const Device& device) {
  return device.compute_capability >= kernel.min_compute_capability &&
         device.compute_capability <= kernel.max_compute_capability;
}

// Says whether the kernel can run the problem and, if `why_not` is given, what stands in the way.
bool can_implement(const KernelSpec& kernel, const MatrixView& view, const Device& device,
                   std::string* why_not = nullptr);

}  // namespace jaxgemm
