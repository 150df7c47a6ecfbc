#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace jaxgemm {

inline constexpr int kHopper = 90;

struct Device {
  std::string name;
  int compute_capability;
  int sm_count;
  int shared_memory_bytes;  // the most that one block can ask for
  int64_t l2_bytes;
  double memory_bytes_per_second;

  // The part of it that falls to one of several products. The largest cluster still fits.
  Device part(double share) const {
    Device part = *this;
    part.sm_count = std::max<int>(std::min(8, sm_count), sm_count * share);
    part.memory_bytes_per_second *= share;
    return part;
  }
};

inline const Device kH100{"H100", kHopper, 132, 227 << 10, 50 << 20, 3.352e12};

// Cards that can be planned for without being present.
inline const std::vector<Device> kKnownDevices{
    kH100,
    {"H200", kHopper, 132, 227 << 10, 60 << 20, 4.814e12},
    {"A100", 80, 108, 163 << 10, 40 << 20, 2.039e12},
};

}  // namespace jaxgemm
