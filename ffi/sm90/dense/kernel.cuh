// A product of 16-bit A and B, accumulated in f32, with its whole epilogue or in groups.
// Needs: sm_90a; A, B and D with a unit stride; the TMA loader, A and B aligned to 16 bytes.
#pragma once

#include <type_traits>
#include <utility>

#include "api/instances.h"
#include "sm90/block.cuh"
#include "sm90/dense/kernel.h"
#include "sm90/dense/panel_shifter.cuh"
#include "sm90/dense/realigning_loader.cuh"
#include "sm90/tma_loader.cuh"

namespace jaxgemm {

template <DType kType, Major kAMajor, Major kBMajor, int kM, int kN, Schedule kSchedule,
          Loader kLoader, Ragged kRagged>
__global__ void __launch_bounds__((TileConfig{kM, kN, kSchedule, kLoader}.threads()),
                                  (TileConfig{kM, kN, kSchedule, kLoader}.most_blocks_per_sm()))
    sm90_wgmma(const __grid_constant__ DenseParams params) {
  constexpr TileConfig kTile{kM, kN, kSchedule, kLoader, Arithmetic::k16Bit, kRagged};
  using Producer =
      std::conditional_t<kLoader == Loader::kTma, MatrixLoader<kTile, kAMajor, kBMajor>,
                         RealigningLoader<kTile, kAMajor, kBMajor>>;
  run_block<kTile, Producer,
            WgmmaMainloop<kTile, HalfMultiplier<kTile, kType, kAMajor, kBMajor>,
                          PanelShifter<kTile, kAMajor, kBMajor>>>(params);
}

template <DType kType, Major kAMajor, Major kBMajor, bool kGrouped, size_t kIndex>
const void* entry_if_compiled() {
  constexpr TileConfig kTile = kDenseInstances[kIndex];
  constexpr Ragged kRagged = kGrouped ? ragged_axis_of(kAMajor) : Ragged::kNone;
  if constexpr (is_compiled(Instance(kIndex), kRagged, kBMajor)) {
    return reinterpret_cast<const void*>(&sm90_wgmma<kType, kAMajor, kBMajor, kTile.m, kTile.widest,
                                                     kTile.schedule, kTile.loader, kRagged>);
  } else {
    return nullptr;
  }
}

template <DType kType, Major kAMajor, Major kBMajor, bool kGrouped>
const void* sm90_dense_instance(int instance) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    const void* entries[] = {entry_if_compiled<kType, kAMajor, kBMajor, kGrouped, kIndex>()...};
    return entries[instance];
  }(std::make_index_sequence<std::size(kDenseInstances)>{});
}

template <DType kType, bool kGrouped>
const void* sm90_dense_entry(const KernelSpec& kernel) {
  using enum Major;
  const int i = kernel.instance;
  if (kernel.a_major == kK) {
    return kernel.b_major == kK ? sm90_dense_instance<kType, kK, kK, kGrouped>(i)
                                : sm90_dense_instance<kType, kK, kMN, kGrouped>(i);
  }
  return kernel.b_major == kK ? sm90_dense_instance<kType, kMN, kK, kGrouped>(i)
                              : sm90_dense_instance<kType, kMN, kMN, kGrouped>(i);
}

}  // namespace jaxgemm
