// What the cost model knows of Hopper. Times are in clocks, and rates are per clock.
//
// The values are fitted together, to timings of every candidate plan of about 1500 random problems
// on an H200, so that the cheapest plan by estimate is the fastest. One alone means little.
#pragma once

namespace jaxgemm {

inline constexpr double kClocksPerMicrosecond = 1700;

struct CostConstants {
  // From the previous kernel's end to the first data.
  double start = 2690;
  double late_start = 69.7;  // of a block that takes its whole SM
  double cluster_start = 978;
  double cluster_block_start = 146;
  double realigned_start = 1750;

  // A step of the mainloop.
  double column = 1.72;  // of one wgmma
  double cooperative_step = 38.4;
  double step_floor = 121;  // its barriers and issue
  double load_latency = 1200;
  double multicast_latency = 153;
  double stall = 0.0823;  // the share of a refill's wait that the ring never hides
  double bytes_into_sm = 86.3;
  double bytes_from_l2 = 10500;
  double coalesced_bytes_from_l2 = 11700;  // where neighbouring SMs ask for a line together
  double unshared_bytes_from_l2 = 6820;    // and where they want different slices of K
  double split_lines_in_sm = 0.369;        // more traffic, where rows straddle cache lines
  double split_lines_in_l2 = 0.965;
  double filled_row = 0.459;  // of a box, past the edge
  double narrow_box = 1.67;
  double copied_panel = 203;
  double shifted_panel = 277;
  double realign_sharing = 0.311;  // how far two blocks of an SM hold each other up at that
  double packed_clusters = 0.362;  // how often they share one while others idle

  // Between a block's tiles.
  double cooperative_gap = 1420;
  double pingpong_gap = 1270;
  double solo_gap = 1900;
  double paired_gap = 1410;

  // Storing a tile.
  double store_start = 787;
  double chunk = 221;  // a warp's time to send one by TMA
  double chunk_in_words = 621;
  double chunk_in_halves = 918;
  double addend_chunk = 900;
  double bias = 2000;
  double rectified_unit = 70;  // an activation of 64 rows by 32 columns
  double logistic_unit = 430;
  double exact_gelu_unit = 700;
  double bytes_out_of_sm = 69.2;
  double split_sectors = 0.888;  // more traffic, where rows straddle 32-byte sectors
  double odd_panels = 0.0566;    // and where tiles end within 256 bytes

  // Adding slices of K, and padding.
  double cluster_sum = 881;
  double cluster_sum_byte = 0.058;
  double cluster_sum_slice = 102;
  double second_kernel = 2920;
  double second_kernel_slice = 41.3;
  double second_kernel_byte = 0.000482;
  double padding_kernel = 1750;

  // Device memory and power.
  double memory_efficiency = 0.936;
  double short_run = 0.0196;             // slowdown when it is read 128 bytes at a time
  double large_cluster_memory = 0.0339;  // and when clusters of more than two read it
  double column_energy = 6;              // in clocks of the power limit
  double throttling = 0.25;

  // Exponents: the higher, the better two activities hide each other.
  double step_overlap = 14;
  double turn_overlap = 8;
  double memory_overlap = 2.9;
  double epilogue_overlap = 1.41;

  // The direct kernel.
  double direct_start = 1930;
  double direct_latency = 426;
  double direct_issue = 132;
  double direct_tile = 41.1;
  double direct_step = 36.8;
  double direct_lines = 134;
  double direct_sum = 398;
  double direct_sum_slice = 37.9;
};

inline constexpr CostConstants kFit;

}  // namespace jaxgemm
