#pragma once

#include <cmath>

#include "plan/plan.h"
#include "sm90/cost_constants.h"

namespace jaxgemm {

// The time of activities that overlap, but not perfectly.
inline double overlapped(std::initializer_list<double> times, double exponent) {
  double sum = 0;
  for (double time : times) sum += std::pow(time, exponent);
  return std::pow(sum, 1 / exponent);
}

// Clusters do not span GPCs, so a size can strand SMs.
inline double sms_open_to_clusters(const Device& device, int blocks) {
  constexpr double kOf132[kMaxClusterSlices] = {132, 132, 117, 120, 110, 102, 105, 120};
  return device.sm_count * kOf132[blocks - 1] / 132;
}

inline double memory_clocks(double bytes, const Device& device) {
  return bytes / device.memory_bytes_per_second * 1e6 * kClocksPerMicrosecond;
}

double reference_microseconds(const MatrixView& view, const Device& device);

double direct_microseconds(const KSplit& split, const MatrixView& view, const Device& device);

// From the end of the previous kernel to the end of the plan's last, with operands not in L2.
double wgmma_microseconds(const Plan& plan, const MatrixView& view, const Device& device);

double mixed_microseconds(const Plan& plan, const MatrixView& view, const Device& device);

double threadblock_microseconds(const Plan& plan, const MatrixView& view, const Device& device);

}  // namespace jaxgemm
