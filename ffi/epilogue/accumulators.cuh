// The sums that wgmma leaves in a thread, and the columns in which they lie.
#pragma once

#include "device/thread_index.cuh"
#include "device/unroll.cuh"
#include "ptx/wgmma.cuh"

namespace jaxgemm {

// One consumer group's part of a tile, in slabs of 64 rows. Warp w holds rows 16w to 16w + 15 of
// each slab. Of every 8 columns, lane l holds columns 2(l % 4) and the next in rows l / 4 and
// l / 4 + 8, as four consecutive sums.
template <TileConfig kTile>
struct Accumulators {
  static constexpr int kPerPanel = kPanel / 2;
  static constexpr int kPerSlab = kTile.widest / 2;

  float sums[kTile.slabs()][kPerSlab];

  template <class Body>
  __device__ void for_each(Body body) {
#pragma unroll
    for (auto& slab : sums) {
#pragma unroll
      for (float& sum : slab) body(sum);
    }
  }

  // Replaces those of the first `columns` by `change(sum)`, in runs of `kRun` columns, or if it
  // `alternates` only the even runs among them. It is unrolled in full: choosing registers at run
  // time costs more than the arithmetic does.
  template <int kRun, class Change>
  __device__ __forceinline__ void transform(uint32_t columns, bool alternates, Change change) {
    for_constants<kTile.widest / kRun>([&](auto run) JAXGEMM_INLINE {
      if (run > 0 && (run * kRun >= columns || (run % 2 == 1 && alternates))) return;
#pragma unroll
      for (int i = 0; i < kTile.slabs() * kRun / 2; ++i) {
        float& sum = sums[i % kTile.slabs()][run * kRun / 2 + i / kTile.slabs()];
        sum = change(sum);
      }
    });
  }

  __device__ void pin() {
    for_each([](float& sum) { ptx::pin(sum); });
  }
};

static_assert(kColumnUnit == kWarpThreads);

// One of the columns in which a thread has sums.
struct OwnColumn {
  int number;

  // Where a slab holds its two sums.
  __device__ int top() const { return number / 2 * 4 + number % 2; }
  __device__ int bottom() const { return top() + 2; }
  // Its distance from the thread's first.
  __device__ int past_first() const { return number / 2 * 8 + number % 2; }
  static __device__ uint32_t first() { return lane_index() % 4 * 2; }

  // Of values for each of a tile's columns. Each lane holds one of every 32, and they trade them.
  template <class Value, int kUnits>
  __device__ Value of(const Value (&held)[kUnits]) const {
    return __shfl_sync(~0u, held[past_first() / kColumnUnit], past_first() % kColumnUnit + first());
  }
};

template <TileConfig kTile, class Body>
__device__ __forceinline__ void for_own_columns(Body body) {
#pragma unroll
  for (int i = 0; i < kTile.widest / 4; ++i) body(OwnColumn{i});
}

}  // namespace jaxgemm
