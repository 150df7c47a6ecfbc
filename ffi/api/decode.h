// XLA's buffers and attributes, as the planner's terms. All of it throws std::invalid_argument.
#pragma once

#include "api/presplit.h"
#include "passes/quantize.h"
#include "xla/ffi/api/ffi.h"

namespace jaxgemm {

template <class T>
T value_or_throw(xla::ffi::ErrorOr<T> result) {
  if (result.has_error()) throw std::invalid_argument(result.error().message());
  return *result;
}

struct Call {
  xla::ffi::RemainingArgs operands;
  xla::ffi::RemainingRets results;
  xla::ffi::Dictionary attributes;
};

struct Product {
  MatrixView view;
  Request request;
  uintptr_t workspace = 0;
  Presplit presplit{};
};

DType decode_dtype(const xla::ffi::AnyBuffer& buffer, Role role);

inline size_t count_products(Kind kind, xla::ffi::Dictionary attributes) {
  return kind == Kind::kPlain ? attributes.size() : 1;
}

// A plain product with an empty result needs no kernel, and is left out.
std::vector<Product> decode_products(Kind kind, const Call& call);

// As a product with a vector that is not there, of which only `view` and `presplit` count.
Product decode_presplitting(const Call& call);

Quantization decode_quantization(const Call& call);

}  // namespace jaxgemm
