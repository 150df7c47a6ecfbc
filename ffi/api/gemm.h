// The `jaxgemm_gemm` FFI target. jaxgemm/_native.pyi describes its operands and attributes.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jaxgemm {

XLA_FFI_Handler* cuda_gemm_handler();
// Decodes and plans as on an H100, then runs the reference kernel on the host.
XLA_FFI_Handler* cpu_test_gemm_handler();

}  // namespace jaxgemm
