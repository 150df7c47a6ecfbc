// The terms that Hopper's cost models have in common, each model with values of its own.
#pragma once

#include "plan/cost_model.h"

namespace jaxgemm {

// Clusters do not span GPCs, so a size can strand SMs.
inline double sms_open_to_clusters(const Device& device, int blocks) {
  constexpr double kOf132[kMaxClusterSlices] = {132, 132, 117, 120, 110, 102, 105, 120};
  return device.sm_count * kOf132[blocks - 1] / 132;
}

struct HopperFit : Fit {
  JAXGEMM_FITTED(start);                // from the previous kernel's end to the first data
  JAXGEMM_FITTED(cluster_start);        // more, for a cluster
  JAXGEMM_FITTED(cluster_block_start);  // and for each of its blocks
  JAXGEMM_FITTED(second_kernel);        // that adds slices of K
  JAXGEMM_FITTED(second_kernel_slice);  // for each of them
  JAXGEMM_FITTED(second_kernel_byte);   // and for each of their bytes
  JAXGEMM_FITTED(padding_kernel);       // beside its traffic
  JAXGEMM_FITTED(memory_efficiency);    // the share of the data sheet's bandwidth that is reached
  JAXGEMM_FITTED(column_energy);        // of a step's column of sums, in clocks of the power limit
  JAXGEMM_FITTED(throttling);           // exponent: how the time grows with power past the limit
  JAXGEMM_FITTED(sustained_column_energy);  // these two again, of a load that lasts
  JAXGEMM_FITTED(sustained_throttling);
  JAXGEMM_FITTED(step_overlap);    // exponent, among what may bound a step
  JAXGEMM_FITTED(memory_overlap);  // exponent, of the SMs' work and device memory

  double starting_cluster(int blocks) const {
    return blocks > 1 ? cluster_start + blocks * cluster_block_start : 0;
  }

  double padding(double bytes, const Device& device) const {
    return padding_kernel + memory_clocks(2 * bytes, device);
  }

  // A block's last stores, and the kernel that adds the slices if there is one.
  double with_second_kernel(double store, const Plan& plan) const {
    if (!plan.order.split.uses_workspace()) return store;
    return store + second_kernel + plan.order.split.slices() * second_kernel_slice +
           plan.workspace.partial_bytes() * second_kernel_byte;
  }

  // A factor. At its power limit a GPU lowers its clock, so SMs that idle are not all loss.
  double power_slowdown(double columns, double time, double exponent, const Device& device) const {
    const double energy = column_energy * columns / device.sm_count;
    return std::pow(overlapped({1, energy / time}, exponent), throttling);
  }

  // A further factor, for products so large that a program of them stays at the limit. Then the
  // plan that takes the least energy wins. `per_column` is its energy over that of bare sums.
  double sustained_slowdown(double columns, double per_column, double time,
                            const Device& device) const {
    constexpr double kColumnsOf20Gflop = 20e9 / (2 * kPanel * kTileK), kSharpness = 8;
    const double share = std::min(1.0, std::pow(columns / kColumnsOf20Gflop, kSharpness));
    const double energy = sustained_column_energy * per_column * columns / device.sm_count;
    return std::pow(overlapped({1, energy / time}, kSharpness), share * sustained_throttling);
  }
};

}  // namespace jaxgemm
