// What the cost model knows of the mixed-input kernels. Times are in clocks.
//
// The values are fitted together, as those of cost_constants.h are.
#pragma once

namespace jaxgemm {

struct MixedCostConstants {
  // From the previous kernel's end to the first data.
  double start = 4940;
  double table_start = 3030;
  double cluster_start = 271;
  double cluster_block_start = 174;

  // The instructions of a step.
  double packed_sums = 160;
  double packed_weights = 237;
  double any = 288;
  double wide_tile = 71;
  double column = 1.17;  // that they lose to each column of wgmma
  double second_term = 115;
  double float_codes = 92.7;
  double table = 37.9;
  double table_along_k = 153;
  double short_groups = 14.6;
  double k_major = 61.6;
  double nibbles = 38.1;
  double uncommon_form = 402;

  // What else may bound a step.
  double tensor_column = 3.46;
  double copied_codes = 943;  // of 4 bits
  double copied_row = 37.9;   // of the wide operand
  double unshared_column = 0.0268;

  // Between a block's tiles, and after its last.
  double gap = 1910;
  double skinny_gap = 1900;
  double stream_break = 1;  // in gaps
  double stored_column = 16.3;
  double scattered_column = 78.1;  // where the result's rows do not suit the usual stores
  double partial_column = 21.5;
  double cluster_sum = 209;
  double cluster_sum_column = 29.2;
  double second_kernel = 2330;
  double second_kernel_slice = 24.4;
  double second_kernel_byte = 0.000518;
  double padding_kernel = 1690;

  double memory_efficiency = 0.986;
  double column_energy = 3.37;  // in clocks of the power limit
  double throttling = 0.229;

  // Exponents: the higher, the better two activities hide each other.
  double step_overlap = 2.69;
  double memory_overlap = 2.63;
};

inline constexpr MixedCostConstants kMixedFit;

}  // namespace jaxgemm
