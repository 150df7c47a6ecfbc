// Copies an 8-bit or f32 panel into shared memory as TMA would, but from any address.
#pragma once

#include "device/matrices.h"
#include "device/misaligned.cuh"
#include "passes/panel_layout.h"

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

  // These are for the first `kThreads` of a block. This one starts cp.async, and needs an aligned
  // operand.
  template <int kThreads>
  __device__ __forceinline__ void copy_aligned(uint32_t panel) const {
    const int bytes = max(0, min(bytes_ - byte(threadIdx.x), kVectorBytes)), step = line(kThreads);
    const uint32_t to = place(panel, threadIdx.x);
    const uintptr_t from = address(threadIdx.x);
#pragma unroll
    for (int i = 0; i < kPanelPieces / kThreads; ++i)
      ptx::copy_async_16(to + i * kThreads * kVectorBytes, from + i * step * pitch_,
                         line(threadIdx.x) + i * step < lines_ ? bytes : 0);
  }

  // `convert(word)` gives what is stored.
  template <int kThreads, class Convert>
  __device__ __forceinline__ void copy_loose(uint32_t panel, Convert convert) const {
    constexpr int kAtOnce = 4;
    const int bits = 8 * (bytes_ - byte(threadIdx.x));
    const auto inside = [&](uint32_t word, int i) {
      return convert(word & __funnelshift_lc(~0u, 0, max(0, bits - 32 * i)));
    };
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < kPanelPieces; first += kAtOnce * kThreads) {
      LoosePiece pieces[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        pieces[i].load(address(first + i * kThreads), end_,
                       line(first + i * kThreads) < lines_ && bits > 0);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint4 piece = pieces[i].value();
        ptx::store_shared(
            place(panel, first) + i * kThreads * kVectorBytes,
            uint4{inside(piece.x, 0), inside(piece.y, 1), inside(piece.z, 2), inside(piece.w, 3)});
      }
    }
  }

 private:
  static constexpr int kAcross = PanelLayout{kElementBytes, false}.line_bytes() / kVectorBytes;

  __device__ int line(uint32_t index) const {
    return layout_.is_k_major ? index / kRowPieces : index / kAcross;
  }
  __device__ int byte(uint32_t index) const {
    return index * kVectorBytes & (layout_.line_bytes() - 1);
  }

  __device__ uintptr_t address(uint32_t index) const {
    return start_ + line(index) * pitch_ + byte(index);
  }
  // The swizzle repeats after 64 pieces.
  __device__ uint32_t place(uint32_t panel, uint32_t index) const {
    return panel + layout_.place(index * kVectorBytes);
  }

  PanelLayout layout_;
  int64_t pitch_;
  uintptr_t end_, start_;
  int lines_, bytes_;  // from the panel's start to the operand's edges
};

}  // namespace jaxgemm
