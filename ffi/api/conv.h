// The `jaxgemm_conv` FFI target. jaxgemm/_native.pyi describes its operands and attributes.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jaxgemm {

XLA_FFI_Handler* cuda_conv_handler();
// Plans as on an H100, then sums each phase on the host with the kernels' index arithmetic.
XLA_FFI_Handler* cpu_test_conv_handler();

}  // namespace jaxgemm
