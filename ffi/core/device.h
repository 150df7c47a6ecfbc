#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace jaxgemm {

inline constexpr int kTuring = 75, kAmpere = 80, kHopper = 90, kEveryLaterGpu = INT32_MAX;

struct Device {
  std::string name;
  int compute_capability;
  int sm_count;
  int shared_memory_bytes;  // the most that one block can ask for
  int64_t l2_bytes;
  double memory_bytes_per_second;

  // How many blocks with that much shared memory fit on an SM.
  int blocks_that_fit(int shared_bytes) const {
    return (shared_memory_bytes + reserved_bytes()) / (shared_bytes + reserved_bytes());
  }
  // And the most that each of so many can have.
  int shared_room(int blocks) const {
    return (shared_memory_bytes + reserved_bytes()) / blocks - reserved_bytes();
  }
  // By the driver, of each block's shared memory.
  int reserved_bytes() const { return compute_capability >= kAmpere ? 1024 : 0; }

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
    {"T4", kTuring, 40, 64 << 10, 4 << 20, 0.32e12},
    {"A100", kAmpere, 108, 163 << 10, 40 << 20, 2.039e12},
    {"L4", 89, 58, 99 << 10, 48 << 20, 0.3e12},
    {"B200", 100, 148, 227 << 10, 126 << 20, 7.7e12},
};

}  // namespace jaxgemm
