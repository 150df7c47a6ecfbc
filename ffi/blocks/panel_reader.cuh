// Copies an 8-bit or f32 panel into shared memory as TMA would, but from any address.
#pragma once

#include "blocks/loose_piece.cuh"
#include "blocks/panel_layout.h"
#include "blocks/params.h"

namespace jaxgemm {

template <int kElementBytes>
class PanelReader {
 public:
  // Of the panel that starts at `free` and `k`. `distance` leads to a twin.
  __device__ PanelReader(const Rows& lines, bool is_k_major, int64_t span_bytes, int64_t distance,
                         const OuterIndex& outer, uint32_t free, uint32_t k)
      : layout_{kElementBytes, is_k_major},
        pitch_(lines.pitch),
        end_(lines.address + distance + span_bytes) {
    const uint32_t line = is_k_major ? free : k, element = is_k_major ? k : free;
    start_ = lines.row(outer, line) + distance + uintptr_t{element} * kElementBytes;
    lines_ = lines.count - line;
    bytes_ = max(0, min(static_cast<int>(lines.length - element), kSwizzleBytes)) * kElementBytes;
  }

  __device__ __forceinline__ void load(uint32_t index, LoosePiece& piece) const {
    piece.load(start_ + line(index) * pitch_ + byte(index), end_,
               line(index) < lines_ && byte(index) < bytes_);
  }

  // `convert(word)` gives what is stored.
  template <class Convert>
  __device__ __forceinline__ void store(uint32_t panel, uint32_t index, const LoosePiece& piece,
                                        Convert convert) const {
    const uint4 loaded = piece.value();
    const int bits = 8 * (bytes_ - byte(index));
    const auto inside = [&](uint32_t word, int i) {
      return convert(word & __funnelshift_lc(~0u, 0, max(0, bits - 32 * i)));
    };
    ptx::store_shared(
        panel + layout_.place(index * kVectorBytes),
        uint4{inside(loaded.x, 0), inside(loaded.y, 1), inside(loaded.z, 2), inside(loaded.w, 3)});
  }

 private:
  static constexpr int kAcross = PanelLayout{kElementBytes, false}.line_bytes() / kVectorBytes;

  __device__ int line(uint32_t index) const {
    return layout_.is_k_major ? index / kRowPieces : index / kAcross;
  }
  __device__ int byte(uint32_t index) const {
    return index * kVectorBytes & (layout_.line_bytes() - 1);
  }

  PanelLayout layout_;
  int64_t pitch_;
  uintptr_t end_, start_;
  int lines_, bytes_;  // from the panel's start to the operand's edges
};

}  // namespace jaxgemm
