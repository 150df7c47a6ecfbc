// The FFI targets. jaxgemm/_native.pyi describes their operands and attributes.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace jaxgemm {

// Each stage is an XLA_FFI_Handler.
struct Target {
  const char* name;
  // Loads the kernels that the call may launch. CUDA would otherwise load each at its first launch,
  // under a lock that all GPUs share. One GPU may by then be in a collective, waiting for another
  // whose thread waits for that lock. XLA runs this stage with the GPU's context current, and lets
  // no GPU of a collective start before all are done.
  void* prepare;
  void* execute;
  // For tests without a GPU: decodes and plans as on an H100, then runs the reference on the host.
  void* execute_on_host;
};

std::vector<Target> targets();

// So that tests can tell which kernel ran. Those never chosen are left out.
std::map<std::string, int64_t> kernel_counts();

}  // namespace jaxgemm
