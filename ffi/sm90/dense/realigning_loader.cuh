// The producer for operands at any alignment, run by a whole warpgroup. An aligned operand still
// comes by TMA. A stage is full when its TMA bytes and every thread's copies are in, and its note
// then tells PanelShifter how far a and b are from alignment.
#pragma once

#include "device/misaligned.cuh"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {

// The first of two moves that bring a misaligned operand into a stage: asynchronous copies of the
// aligned 16-byte pieces that cover each row. Eight go where the row belongs, and a ninth to the
// spill area. PanelShifter then slides the row into place.
//
// Rows 8 apart are equally misaligned. Warp w takes rows 2w and 2w + 1 of every 8.
template <Major kMajor, int kMostPanels>
class PanelCopier {
 public:
  __device__ PanelCopier(const OperandParams& operand, uint32_t warp)
      : rows_(operand.rows), cache_policy_(operand.cache_policy), warp_(warp) {}

  // Moves to any step of the tile whose first row or column is `first`.
  __device__ void seek(uint32_t first, uint32_t panels, const KCursor<>& cursor,
                       int64_t to_twin = 0) {
    const uintptr_t matrix = rows_.row(cursor.outer, 0) + to_twin;
    const uint32_t top = kKMajor ? first : cursor.k, left = kKMajor ? cursor.k : first;
    excess_ = (matrix + (kKMajor ? top * rows_.pitch : 0)) % kVectorBytes;
    reach_ = min_of<uint32_t>((kKMajor ? rows_.count : rows_.length) - first, panels * kPanel);
#pragma unroll
    for (int duty = 0; duty < kDuties; ++duty) {
      const uintptr_t start =
          matrix + (top + row(duty)) * rows_.pitch + uintptr_t{left} * kElementBytes;
      from_start_[duty] = piece(duty) * kVectorBytes - static_cast<int>(start % kVectorBytes);
      from_[duty] = start + from_start_[duty];
    }
  }

  // The distance of the tile's first row from alignment.
  __device__ uint32_t excess() const { return excess_; }

  // Copies the step at `k`, and moves on to the next.
  __device__ void copy(uint32_t to, uint32_t spill, uint32_t k) {
    const uint32_t k_left = (kKMajor ? rows_.length : rows_.count) - k;
    // A piece reaches up to 7 elements past its row, which is harmless until the matrix ends.
    if (k_left >= kTileK + kVectorBytes / kElementBytes) {
      copy_pieces<false>(to, spill, kTileK);
    } else {
      copy_pieces<true>(to, spill, min_of<uint32_t>(k_left, kTileK));
    }
#pragma unroll
    for (uintptr_t& from : from_) from += kTileK * (kKMajor ? kElementBytes : rows_.pitch);
  }

 private:
  static constexpr bool kKMajor = kMajor == Major::kK;
  static constexpr int kElementBytes = 2, kHalf = kPanel / 2;
  // A thread's duties: a piece of an even row, one of an odd row, and in half the warp a spill.
  static constexpr int kDuties = 3, kSpill = 2;

  __device__ uint32_t row(int duty) const {
    return 2 * warp_ + (duty == kSpill ? lane_index() % 2 + lane_index() / 2 * 8
                                       : duty + lane_index() / kRowPieces * 8);
  }
  static __device__ int piece(int duty) {
    return duty == kSpill ? kRowPieces : lane_index() % kRowPieces;
  }

  // With `kExact`, nothing past a row's end is read and zeros take its place, as the edge of K
  // needs. Past the edge of M or N, whatever the stage held will do.
  template <bool kExact>
  __device__ void copy_pieces(uint32_t to, uint32_t spill, int depth) const {
#pragma unroll
    for (int panel = 0; panel < kMostPanels; ++panel) {
      const int reach = reach_ - panel * kPanel;
      if (panel > 0 && reach <= 0) break;
      const int rows = kKMajor ? reach : depth;
      const int row_bytes = (kKMajor ? depth : reach) * kElementBytes;
      const int64_t panel_offset = panel * kPanel * (kKMajor ? rows_.pitch : kElementBytes);
      const auto copy_piece = [&](int duty, int half, uint32_t address) {
        const uintptr_t from = from_[duty] + panel_offset + half * kHalf * rows_.pitch;
        const bool is_live =
            (!kKMajor && !kExact) || static_cast<int>(row(duty)) + half * kHalf < rows;
        const int bytes = row_bytes - from_start_[duty];
        if constexpr (kExact) {
          ptx::copy_async_16(address, from, is_live ? max(0, min(bytes, kVectorBytes)) : 0);
        } else if (is_live && (kKMajor || bytes > 0)) {
          ptx::copy_async_whole(address, from, cache_policy_);
        }
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        copy_piece(i % 2, i / 2,
                   to + panel * kPanelBytes + i / 2 * kPanelBytes / 2 +
                       swizzled_piece(row(i % 2), piece(0)));
      }
      // The ninth piece of an MN-major row is the first of the next panel's.
      const bool runs_on = !kKMajor && reach > kPanel;
      if (!runs_on && lane_index() < kWarpRows) {
        copy_piece(kSpill, 0, spill + panel * kSpillBytes + row(kSpill) * kVectorBytes);
      }
    }
  }

  const Rows& rows_;
  uint64_t cache_policy_;
  uint32_t warp_, excess_;
  int reach_;  // the tile's rows or columns that lie inside the matrix
  uintptr_t from_[kDuties];
  int from_start_[kDuties];  // how far each piece lies past its row's first element in the panel
};

template <TileConfig kTile, Major kAMajor, Major kBMajor>
class RealigningLoader {
 public:
  static constexpr int kRegisters = 88;

  static __device__ int full_arrivals(const DenseParams&) { return 1 + kGroupThreads; }

  static __device__ void prefetch_maps(const DenseParams& all) {
    const LoaderParams& params = all.loader;
    if (!params.a.is_realigned()) ptx::prefetch_tensor_map(params.a.maps[0]);
    if (!params.b.is_realigned()) ptx::prefetch_tensor_map(params.b.maps[0]);
  }

  static __device__ void run(const DenseParams& all, Pipeline& pipeline, Place place) {
    const LoaderParams& params = all.loader;
    PanelCopier<kAMajor, kTile.a_panels()> a(params.a, place.warp);
    PanelCopier<kBMajor, kTile.b_panels()> b(params.b, place.warp);
#pragma unroll 1
    for (Walk auto walk = start_walk<kTile>(all, place.rank); !walk.done(); walk.next()) {
      const Tile tile = walk.tile().of_sums(params.gated);
      KCursor<> cursor(params, tile);
#pragma unroll 1
      for (uint32_t left = tile.steps; left > 0; --left, cursor.advance(), pipeline.advance()) {
        if (left == tile.steps || cursor.k == 0) {
          a.seek(tile.row, kTile.a_panels(), cursor);
          b.seek(tile.column, tile.panels(), cursor);
        }
        if (walk.is_first() && left == tile.steps) Pipeline::wait_to_load(1);
        pipeline.wait_until_empty();
        const uint32_t spill = pipeline.extra_address();
        if (params.a.is_realigned()) a.copy(pipeline.a_address(), spill, cursor.k);
        if (params.b.is_realigned()) {
          // A gated tile is a panel of each. The gate's goes last, and so leaves its excess.
#pragma unroll 1
          for (int twin = params.gated; twin >= 0; --twin) {
            if (params.gated) b.seek(tile.column, 1, cursor, twin * params.b.twin_distance);
            b.copy(pipeline.b_address() + twin * kPanelBytes,
                   spill + (kTile.a_panels() + twin) * kSpillBytes, cursor.k);
          }
        }
        ptx::mbarrier_arrive_after_copies(pipeline.full_barrier());
        // The warps take turns, so that none is much slower than the others.
        if (place.warp == left % kGroupWarps && ptx::elect_one()) {
          ptx::store_shared(pipeline.note_address(), a.excess());
          ptx::store_shared(pipeline.note_address() + 4, b.excess());
          fetch_aligned(params, tile, cursor, pipeline);
        }
        __syncwarp();
      }
    }
    ptx::copy_async_finish();
  }

 private:
  static_assert(kTile.b_panels() == 2);

  static __device__ void fetch_aligned(const LoaderParams& params, const Tile& tile,
                                       const KCursor<>& cursor, const Pipeline& pipeline) {
    const PanelFetcher<kAMajor, kTile.a_panels()> a(params.a, tile.row, {kTile.a_panels()});
    const PanelFetcher<kBMajor, kTile.b_panels()> b(params.b, tile.column, {tile.panels()}, 0,
                                                    params.gated);
    const uint32_t barrier = pipeline.full_barrier();
    ptx::mbarrier_arrive_expect(barrier, a.bytes() + b.bytes());
    if (!params.a.is_realigned()) a.load(pipeline.a_address(), cursor, barrier);
    if (!params.b.is_realigned()) b.load(pipeline.b_address(), cursor, barrier);
  }
};

// The second move for a misaligned operand, made by the consumer warps while their last wgmma
// runs: each row that PanelCopier left in a stage slides down by its distance from alignment.
// Rows 8 apart slide equally far, so each warp takes whole classes of them.
template <TileConfig kTile, Major kAMajor, Major kBMajor>
class PanelShifter {
 public:
  __device__ PanelShifter(const LoaderParams& params, uint32_t warp)
      : params_(params), warp_(warp) {}

  // Makes a full stage fit for wgmma. Every consumer warp of the block calls it.
  __device__ void prepare(const Pipeline& pipeline, const Tile& tile) const {
    if constexpr (kTile.loader == Loader::kRealigning) {
      const auto excess = ptx::load_shared<uint2>(pipeline.note_address());
      const uint32_t spill = pipeline.extra_address();
      if (params_.a.is_realigned()) {
        const uint32_t rows =
            (kAMajor == Major::kK ? params_.a.rows.count : params_.a.rows.length) - tile.row;
        with_constant<1, kTile.a_panels() + 1>(
            rows > kPanel ? kTile.a_panels() : 1, [&](auto panels) {
              shift<kAMajor, panels>(params_.a.rows, pipeline.a_address(), spill, excess.x);
            });
      }
      if (params_.b.is_realigned()) {
#pragma unroll 1
        for (int twin = params_.gated; twin >= 0; --twin) {
          with_constant<1, kTile.b_panels() + 1>(
              params_.gated ? 1 : tile.panels(), [&](auto panels) {
                shift<kBMajor, panels>(params_.b.rows, pipeline.b_address() + twin * kPanelBytes,
                                       spill + (kTile.a_panels() + twin) * kSpillBytes,
                                       excess.y + twin * params_.b.twin_distance);
              });
        }
      }
      ptx::fence_async_proxy();
      NamedBarriers<kTile>::stage().sync();
    }
  }

 private:
  static constexpr int kWarps = kTile.consumer_groups() * kGroupWarps, kClasses = 8;

  template <Major kMajor, int kPanels>
  __device__ void shift(const Rows& rows, uint32_t panels, uint32_t spill, uint32_t excess) const {
    // A warp covers 4 rows of a class at once, and so half a panel.
    constexpr int kPasses = 2 * kPanels;
    const uint32_t piece = lane_index() % kRowPieces;
    const bool is_last = piece + 1 == kRowPieces;
#pragma unroll
    for (int turn = 0; turn < kClasses / kWarps; ++turn) {
      const uint32_t first = warp_ + turn * kWarps,
                     row = first + lane_index() / kRowPieces * kClasses;
      const uint32_t bytes = (excess + first * static_cast<uint32_t>(rows.pitch)) % kVectorBytes;
      if (bytes == 0) continue;
      const uint32_t own = panels + swizzled_piece(row, piece);
      const uint32_t next =
          panels + (is_last ? kPanelBytes : 0) + swizzled_piece(row, (piece + 1) % kRowPieces);
      uint4 low[kPasses], high[kPasses];
#pragma unroll
      for (int i = 0; i < kPasses; ++i) {
        low[i] = ptx::load_shared<uint4>(own + i * kPanelBytes / 2);
        const bool runs_on = kMajor == Major::kMN && i + 2 < kPasses;
        high[i] = ptx::load_shared<uint4>(runs_on || !is_last
                                              ? next + i * kPanelBytes / 2
                                              : spill + row * kVectorBytes + i * kSpillBytes / 2);
      }
      __syncwarp();
      with_constant<0, 4>(bytes / 4, [&](auto words) {
#pragma unroll
        for (int i = 0; i < kPasses; ++i) {
          ptx::store_shared(own + i * kPanelBytes / 2,
                            shift_bytes<words>(low[i], high[i], bytes % 4 * 8));
        }
      });
    }
  }

  const LoaderParams& params_;
  uint32_t warp_;
};

}  // namespace jaxgemm
