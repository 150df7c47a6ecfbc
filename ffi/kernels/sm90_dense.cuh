// A product of 16-bit A and B, accumulated in f32, with its whole epilogue.
// Needs: sm_90a; A, B and D with a unit stride; the TMA loader, A and B aligned to 16 bytes.
#pragma once

#include <type_traits>
#include <utility>

#include "blocks/panel_shifter.cuh"
#include "blocks/realigning_loader.cuh"
#include "blocks/tma_loader.cuh"
#include "kernels/instances.h"
#include "kernels/sm90_block.cuh"
#include "kernels/sm90_dense.h"

namespace jaxgemm {

template <DType kType, Major kAMajor, Major kBMajor, int kM, int kN, Schedule kSchedule,
          Loader kLoader>
__global__ void __launch_bounds__((TileConfig{kM, kN, kSchedule, kLoader}.threads()),
                                  (TileConfig{kM, kN, kSchedule, kLoader}.most_blocks_per_sm()))
    sm90_wgmma(const __grid_constant__ DenseParams params) {
  constexpr TileConfig kTile{kM, kN, kSchedule, kLoader};
  using Producer = std::conditional_t<kLoader == Loader::kTma, TmaLoader<kTile, kAMajor, kBMajor>,
                                      RealigningLoader<kTile, kAMajor, kBMajor>>;
  run_block<kTile, Producer,
            WgmmaMainloop<kTile, HalfMultiplier<kTile, kType, kAMajor, kBMajor>,
                          PanelShifter<kTile, kAMajor, kBMajor>>>(params);
}

template <DType kType, Major kAMajor, Major kBMajor, size_t... kIndex>
const void* sm90_dense_instance(int instance, std::index_sequence<kIndex...>) {
  const void* const entries[] = {reinterpret_cast<const void*>(
      &sm90_wgmma<kType, kAMajor, kBMajor, kDenseInstances[kIndex].m,
                  kDenseInstances[kIndex].widest, kDenseInstances[kIndex].schedule,
                  kDenseInstances[kIndex].loader>)...};
  return entries[instance];
}

template <DType kType>
const void* sm90_dense_entry(const KernelSpec& kernel) {
  using enum Major;
  constexpr auto kAll = std::make_index_sequence<std::size(kDenseInstances)>{};
  const int i = kernel.instance;
  if (kernel.a_major == kK) {
    return kernel.b_major == kK ? sm90_dense_instance<kType, kK, kK>(i, kAll)
                                : sm90_dense_instance<kType, kK, kMN>(i, kAll);
  }
  return kernel.b_major == kK ? sm90_dense_instance<kType, kMN, kK>(i, kAll)
                              : sm90_dense_instance<kType, kMN, kMN>(i, kAll);
}

}  // namespace jaxgemm
