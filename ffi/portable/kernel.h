#pragma once

#include "api/instances.h"

namespace jaxgemm {

// The instances are compiled in units, each for its own GPUs. A driver that must compile their PTX
// also does so a unit at a time.
enum class Unit { kSm75Mma, kSm75Wmma, kSm75Simt, kSm80Mma16, kSm80MmaOther, kSm80Mixed };

constexpr Unit unit_of(const ThreadblockConfig& config) {
  if (!config.uses_tensor_cores()) return Unit::kSm75Simt;
  if (config.operation == WarpOperation::kWmma) return Unit::kSm75Wmma;
  if (!config.is_multistage()) return Unit::kSm75Mma;
  if (config.codes != Codes::kNone) return Unit::kSm80Mixed;
  return is_16_bit(config.type) ? Unit::kSm80Mma16 : Unit::kSm80MmaOther;
}

// The kernel of an instance in this unit.
template <Unit kUnit>
const void* threadblock_entry(int instance);

}  // namespace jaxgemm
