// XLA's buffers and attributes, as the planner's terms. All of it throws std::invalid_argument.
#pragma once

#include <span>
#include <stdexcept>

#include "plan/plan.h"
#include "problem/problem.h"
#include "xla/ffi/api/ffi.h"

namespace jaxgemm {

template <class T>
T value_or_throw(xla::ffi::ErrorOr<T> result) {
  if (result.has_error()) throw std::invalid_argument(result.error().message());
  return *result;
}

DType decode_dtype(xla::ffi::DataType dtype, Role role);

// Hands out a call's buffers in their order.
class CallDecoder {
 public:
  CallDecoder(xla::ffi::RemainingArgs operands, xla::ffi::RemainingRets results)
      : operands_(operands), results_(results) {}

  Problem next_problem(xla::ffi::Dictionary attributes);
  Grouping next_grouping(xla::ffi::Dictionary attributes);
  MatrixView next_convolution(xla::ffi::Dictionary attributes);
  // The result that is left, if there is one.
  std::span<uint8_t> workspace() const;

 private:
  xla::ffi::AnyBuffer next_operand();
  xla::ffi::AnyBuffer next_result();

  xla::ffi::RemainingArgs operands_;
  xla::ffi::RemainingRets results_;
  size_t operand_ = 0, result_ = 0;
};

Request decode_request(xla::ffi::Dictionary attributes, int64_t workspace_bytes);

}  // namespace jaxgemm
