// The `prepare` stage of each FFI target, which loads the kernels that the call may launch.
//
// CUDA would otherwise load each at its first launch, under a lock that all GPUs share. One GPU may
// by then be in a collective, waiting for another whose thread waits for that lock. XLA runs this
// stage with the GPU's context current, and lets no GPU of a collective start before all are done.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jaxgemm {

XLA_FFI_Handler* prepare_gemm_handler();
XLA_FFI_Handler* prepare_grouped_handler();
XLA_FFI_Handler* prepare_conv_handler();
XLA_FFI_Handler* prepare_quantize_handler();

}  // namespace jaxgemm
