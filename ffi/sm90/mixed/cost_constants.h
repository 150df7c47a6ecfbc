// What the cost model knows of the mixed-input kernels. Times are in clocks.
//
// The values are fitted together, as those of cost_constants.h are.
#pragma once

namespace jaxgemm {

struct MixedCostConstants {
  // From the previous kernel's end to the first data.
  double start = 5340;
  double table_start = 1880;
  double own_scales_start = 4040;
  double late_scales = 780;  // of the sum, in the same kernel
  double cluster_start = 186;
  double cluster_block_start = 207;

  // The instructions of a step.
  double packed_sums = 175;
  double packed_weights = 230;
  double any = 288;
  double wide_tile = 47.6;
  double shallow_stage = 21.4;
  double column = 0.926;  // that they lose to each column of wgmma
  double second_term = 97.2;
  double float_codes = 102;
  double scaled_weights = 117;
  double table_along_k = 103;
  double short_groups = 11.5;
  double k_major = 84.3;
  double skinny_k_major = 152;
  double nibbles = 33.1;
  double uncommon_form = 306;
  double second_team = 0.72;  // what it leaves of those of `any`

  // What else may bound a step.
  double tensor_column = 3.3;
  double copied_codes = 1080;  // of 4 bits
  double copied_row = 88.7;    // of the wide operand
  double unshared_column = 0.0183;

  // Between a block's tiles, and after its last.
  double gap = 2610;
  double skinny_gap = 2070;
  double stream_break = 1.17;  // in gaps
  double stored_column = 13;
  double activated_column = 16;
  double scattered_column = 73.4;  // where the result's rows do not suit the usual stores
  double partial_column = 12.8;
  double cluster_sum = 101;
  double cluster_sum_column = 31.2;
  double second_kernel = 2640;
  double second_kernel_slice = 32.5;
  double second_kernel_byte = 0.000739;
  double padding_kernel = 1200;

  double memory_efficiency = 1.02;
  double column_energy = 3.18;  // in clocks of the power limit
  double throttling = 0.245;

  // Exponents: the higher, the better two activities hide each other.
  double step_overlap = 2.19;
  double memory_overlap = 3.37;
};

inline constexpr MixedCostConstants kMixedFit;

}  // namespace jaxgemm
