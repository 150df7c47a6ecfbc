#pragma once

#include "core/device.h"

namespace jaxgemm {

// These throw CudaError. Each GPU is read once.
int current_ordinal();
const Device& query_device(int ordinal);
const Device& current_device();

// As 1000 * major + 10 * minor; 0 without a driver.
int driver_version();

}  // namespace jaxgemm
