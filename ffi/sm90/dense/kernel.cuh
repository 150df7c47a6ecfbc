// A product of 16-bit A and B, accumulated in f32, with its whole epilogue or in groups.
// Needs: sm_90a; A, B and D with a unit stride; the TMA loader, A and B aligned to 16 bytes.
#pragma once

#include "core/entry_points.h"
#include "sm90/block.cuh"
#include "sm90/dense/instances.h"
#include "sm90/dense/realigning_loader.cuh"
#include "sm90/dense/swapped_mainloop.cuh"
#include "sm90/swapped_block.cuh"

namespace jaxgemm {

template <DType kType, Major kAMajor, Major kBMajor, int kM, int kN, Schedule kSchedule,
          Loader kLoader, Ragged kRagged, bool kIsBare>
__global__ void __launch_bounds__((TileConfig{kM, kN, kSchedule, kLoader}.threads()),
                                  (TileConfig{kM, kN, kSchedule, kLoader}.most_blocks_per_sm()))
    sm90_wgmma(const __grid_constant__ DenseParams params) {
  constexpr TileConfig kTile{.m = kM,
                             .widest = kN,
                             .schedule = kSchedule,
                             .loader = kLoader,
                             .ragged = kRagged,
                             .is_bare = kIsBare};
  using Producer =
      std::conditional_t<kLoader == Loader::kTma, MatrixLoader<kTile, kAMajor, kBMajor>,
                         RealigningLoader<kTile, kAMajor, kBMajor>>;
  run_block<kTile, Producer,
            WgmmaMainloop<kTile, HalfMultiplier<kTile, kType, kAMajor, kBMajor>,
                          PanelShifter<kTile, kAMajor, kBMajor>>>(params);
}

template <bool kGrouped>
struct DenseKernels {
  static constexpr int kInstances = std::size(kDenseInstances),
                       kCount = (8 << kGrouped) * kInstances;

  template <int kIndex>
  static void enter() {
    constexpr int kInstance = kIndex % kInstances, kForm = kIndex / kInstances >> kGrouped;
    constexpr bool kIsBare = kGrouped && kIndex / kInstances % 2;
    constexpr DType kType = kForm / 4 ? DType::kBF16 : DType::kF16;
    constexpr Major kAMajor = Major(kForm / 2 % 2), kBMajor = Major(kForm % 2);
    constexpr Ragged kRagged = kGrouped ? ragged_axis_of(kAMajor) : Ragged::kNone;
    constexpr TileConfig kTile = kDenseInstances[kInstance];
    if constexpr (is_compiled(Instance(kInstance), kRagged, kBMajor) &&
                  (!kIsBare || kRagged == Ragged::kRows)) {
      enter_kernel({"dense", kInstance, kType, kAMajor, kBMajor, kRagged, kIsBare},
                   sm90_wgmma<kType, kAMajor, kBMajor, kTile.m, kTile.widest, kTile.schedule,
                              kTile.loader, kRagged, kIsBare>);
    }
  }
};

// The same with no gate, in tiles of any multiple of 16 rows.
template <DType kType>
__global__ void __launch_bounds__(kSwappedDenseTile.threads(), 1)
    sm90_swapped(const __grid_constant__ DenseParams params) {
  run_swapped_block<kSwappedDenseTile, SwappedLoader<kSwappedDenseTile>,
                    HalfSwappedMainloop<kSwappedDenseTile, kType>>(params);
}

struct SwappedDenseKernels {
  static constexpr int kCount = 2;

  template <int kIndex>
  static void enter() {
    enter_kernel({"dense", kSwapped, DType(kIndex)}, sm90_swapped<DType(kIndex)>);
  }
};

}  // namespace jaxgemm
