// For handlers that decode their own buffers and attributes.
#pragma once

#include <cuda_runtime_api.h>

#include "xla/ffi/api/ffi.h"

namespace jaxgemm {

inline auto cuda_binding() {
  return xla::ffi::Ffi::Bind()
      .Ctx<xla::ffi::PlatformStream<cudaStream_t>>()
      .RemainingArgs()
      .RemainingRets()
      .Attrs();
}

inline auto cpu_binding() { return xla::ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs(); }

}  // namespace jaxgemm
