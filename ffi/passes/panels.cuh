// Brings a panel into shared memory, and makes an MN-major one K-major where it lies. No access of
// the latter has a bank conflict.
#pragma once

#include "device/matrices.h"
#include "device/misaligned.cuh"
#include "device/thread_index.cuh"
#include "passes/panel_layout.h"
#include "ptx/barrier.cuh"

namespace jaxgemm {

// Copies an 8-bit or f32 panel into shared memory as TMA would, but from any address.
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

// Reads a panel of 8-bit elements as wgmma's register operand. A warp takes 16 of its rows, and an
// instruction 32 of K.

// For each instruction: four of K in a thread's first row and in its second, then the same 16 on.
using ByteFragments = uint32_t[4][4];

// A transposing load gives a lane two neighbouring rows by two of K in each word, which a pair of
// words turns into four of K for each row. The later half of each matrix takes its pair in the
// other order, and so lands on other banks.
class BytesAcrossK {
 public:
  __device__ BytesAcrossK(uint32_t warp, uint32_t lane) {
    const uint32_t line = lane % 8, second = (lane / 8 ^ line / 4) % 2;
    offset_ =
        PanelLayout{1, false}.place(lane / 16 * 16 + line / 2 * 4 + line % 2 + 2 * second, warp);
    first_row_ = 0x6420 ^ lane / 2 % 2 * 0x4444;
  }

  __device__ __forceinline__ void load(uint32_t panel, ByteFragments& words) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::load_matrices_transposed(panel + offset_ + i * kPanelBytes / 4, words[i]);
  }

  // Of what load() gave. With `swaps`, the thread's second row comes first.
  __device__ __forceinline__ void sort(ByteFragments& words, bool swaps = false) const {
#pragma unroll
    for (auto& own : words) {
      const uint32_t pairs[] = {own[0], own[1], own[2], own[3]};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        own[j] = __byte_perm(pairs[j & 2], pairs[j | 1], first_row_ ^ (j % 2 ^ swaps) * 0x1111);
    }
  }

 private:
  uint32_t offset_, first_row_;
};

// It gives a thread two neighbouring rows from either layout.
class ByteFragmentReader {
 public:
  __device__ ByteFragmentReader(bool is_k_major, uint32_t warp)
      : is_k_major_(is_k_major),
        along_k_(swizzled_piece(warp * kWarpRows + lane_index() % 8 * 2 + lane_index() / 8 % 2,
                                lane_index() / 16)),
        across_k_(warp, lane_index()) {}

  __device__ __forceinline__ void read(uint32_t panel, ByteFragments& words) const {
    if (is_k_major_) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::load_matrices(panel + (along_k_ ^ i * 2 * kVectorBytes), words[i]);
    } else {
      across_k_.load(panel, words);
      across_k_.sort(words);
    }
  }

 private:
  bool is_k_major_;
  uint32_t along_k_;
  BytesAcrossK across_k_;
};

// A thread takes 4 x 4 elements.
__device__ __forceinline__ void transpose_words(uint32_t panel, uint32_t thread,
                                                ptx::NamedBarrier barrier) {
  constexpr PanelLayout kFrom{4, false}, kTo{4, true};
  const uint32_t across = thread % 16, along = thread % 8 ^ thread / 16;
  uint4 q[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    q[i] = ptx::load_shared<uint4>(panel + kFrom.place(4 * along + i, across));
  barrier.sync();
  const auto to = [&](int i) { return panel + kTo.place(4 * across + i, along); };
  ptx::store_shared(to(0), uint4{q[0].x, q[1].x, q[2].x, q[3].x});
  ptx::store_shared(to(1), uint4{q[0].y, q[1].y, q[2].y, q[3].y});
  ptx::store_shared(to(2), uint4{q[0].z, q[1].z, q[2].z, q[3].z});
  ptx::store_shared(to(3), uint4{q[0].w, q[1].w, q[2].w, q[3].w});
}

// Each warp stores the fragments that it has read.
__device__ __forceinline__ void transpose_bytes(uint32_t panel, uint32_t thread,
                                                ptx::NamedBarrier barrier) {
  const uint32_t warp = thread / kWarpThreads, lane = thread % kWarpThreads;
  const uint32_t line = lane % 8, half = lane / 16, second = (lane / 8 ^ line / 4) % 2;
  const uint32_t to = PanelLayout{1, true}.place(16 * warp + 2 * line + second, half);
  const BytesAcrossK reader(warp, lane);
  ByteFragments words;
  reader.load(panel, words);
  barrier.sync();
  reader.sort(words, half);
#pragma unroll
  for (int i = 0; i < 4; ++i) ptx::store_matrices(panel + (to ^ i * 2 * kVectorBytes), words[i]);
}

// By all of one warpgroup, which must synchronize before it reads the panel.
template <int kElementBytes>
__device__ __forceinline__ void transpose_panel(uint32_t panel, uint32_t thread,
                                                ptx::NamedBarrier barrier) {
  kElementBytes == 1 ? transpose_bytes(panel, thread, barrier)
                     : transpose_words(panel, thread, barrier);
}

}  // namespace jaxgemm
