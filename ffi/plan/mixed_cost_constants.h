// What the cost model knows of the mixed-input kernels. Times are in clocks.
//
// The values are fitted together, as those of cost_constants.h are.
#pragma once

namespace jaxgemm {

struct MixedCostConstants {
  // From the previous kernel's end to the first data.
  double start = 5340;
  double table_start = 1850;
  double cluster_start = 177;
  double cluster_block_start = 205;

  // The instructions of a step.
  double packed_sums = 175;
  double packed_weights = 230;
  double any = 291;
  double wide_tile = 45.7;
  double shallow_stage = 23.6;
  double column = 0.917;  // that they lose to each column of wgmma
  double second_term = 97.2;
  double float_codes = 101;
  double table = 12;
  double scaled_weights = 102;
  double table_along_k = 112;
  double short_groups = 12.1;
  double k_major = 78.7;
  double nibbles = 30.6;
  double uncommon_form = 306;

  // What else may bound a step.
  double tensor_column = 3.33;
  double copied_codes = 1080;  // of 4 bits
  double copied_row = 86.2;    // of the wide operand
  double unshared_column = 0.0192;

  // Between a block's tiles, and after its last.
  double gap = 2560;
  double skinny_gap = 2050;
  double stream_break = 1.15;  // in gaps
  double stored_column = 12.7;
  double scattered_column = 74.1;  // where the result's rows do not suit the usual stores
  double partial_column = 15.3;
  double cluster_sum = 113;
  double cluster_sum_column = 30.9;
  double second_kernel = 2610;
  double second_kernel_slice = 32.8;
  double second_kernel_byte = 0.000683;
  double padding_kernel = 1210;

  double memory_efficiency = 1.08;
  double column_energy = 3.21;  // in clocks of the power limit
  double throttling = 0.245;

  // Exponents: the higher, the better two activities hide each other.
  double step_overlap = 2.21;
  double memory_overlap = 3.02;
};

inline constexpr MixedCostConstants kMixedFit;

}  // namespace jaxgemm
