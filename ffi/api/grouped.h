// The `jaxgemm_grouped` FFI target. jaxgemm/_native.pyi describes its operands and attributes.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jaxgemm {

XLA_FFI_Handler* cuda_grouped_handler();
// Plans as on an H100, then runs the reference kernel on the host for each group.
XLA_FFI_Handler* cpu_test_grouped_handler();

}  // namespace jaxgemm
