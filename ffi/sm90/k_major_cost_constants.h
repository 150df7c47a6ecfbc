// What the kernels that want K-major operands add to cost_constants.h, fitted in the same way.
#pragma once

namespace jaxgemm {

struct KMajorCostConstants {
  double start = 2240;
  double swapped_start = 1440;

  // A step of the mainloop.
  double transposing = 160;
  double transposed_panel = 194;
  double transposed_panel_bandwidth = 254;  // that it takes from wgmma, in shared memory
  double copied_panel = 2150;
  double promotion = 82.4;  // where a group waits for its sums
  double promoted_column = 0.604;
  double scaled_column = 2.1;
  double promoting_slowdown = 0.0359;  // of the tensor cores
  double block_scale_slowdown = 0.045;
  double narrow_promotion = 188;
  double swapped_step = 50;
  double swapped_row = 5.5;  // of a
  double split_products = 1.86;
  double in_turn_slowdown = 0.0134;
  double unshared_energy = 0.012;  // of the widest tile, without multicast

  // Finishing a tile.
  double scaled_sum_column = 9.6;
  double split_sum_column = 19.1;
  double swapped_store_row = 7.3;

  // The passes before it, and the exact kernel.
  double repacking_kernel = 3810;
  double repacking_efficiency = 0.896;
  double splitting_kernels = 8100;
  double splitting_efficiency = 0.613;
};

inline constexpr KMajorCostConstants kKMajorFit;

}  // namespace jaxgemm
