// The `jaxgemm_quantize` FFI target. jaxgemm/_native.pyi describes its operands and attributes.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jaxgemm {

XLA_FFI_Handler* cuda_quantize_handler();
// Takes the same calls, and does the kernels' arithmetic on the host.
XLA_FFI_Handler* cpu_test_quantize_handler();

}  // namespace jaxgemm
