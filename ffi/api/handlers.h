// The FFI targets. jaxgemm/_native.pyi describes their operands and attributes.
#pragma once

#include <vector>

#include "xla/ffi/api/c_api.h"

namespace jaxgemm {

struct Target {
  const char* name;
  // Loads the kernels that the call may launch. CUDA would otherwise load each at its first launch,
  // under a lock that all GPUs share. One GPU may by then be in a collective, waiting for another
  // whose thread waits for that lock. XLA runs this stage with the GPU's context current, and lets
  // no GPU of a collective start before all are done.
  XLA_FFI_Handler* prepare;
  XLA_FFI_Handler* execute;
  // For tests without a GPU: decodes and plans as on an H100, then runs the reference on the host.
  XLA_FFI_Handler* execute_on_host;
};

std::vector<Target> targets();

}  // namespace jaxgemm
