#pragma once

#include <stdexcept>

#include "core/text.h"
#include "xla/ffi/api/ffi.h"

namespace jaxgemm {

// An exception that reached XLA would abort the process.
template <class Body>
xla::ffi::Error report_errors(Body body) {
  try {
    body();
    return xla::ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return xla::ffi::Error::InvalidArgument(text("jaxgemm: ", error.what()));
  } catch (const std::exception& error) {
    return xla::ffi::Error::Internal(text("jaxgemm: ", error.what()));
  }
}

}  // namespace jaxgemm
