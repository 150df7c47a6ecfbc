// A gated product whose two weights are the halves of one buffer.
#pragma once

#include "problem/problem.h"

namespace jaxgemm {

struct Halves {
  int64_t label = -1;  // of the result's axis along which b is twice as long; -1 if it is not
  bool gate_is_second = false;

  bool exist() const { return label >= 0; }
};

// As make_problem. If the halves exist, b, its scale and its zero have no twins of their own.
Problem make_problem(LabelledBuffers buffers, double alpha, double beta, const Encoding& encoding,
                     Activation activation, Precision precision, Halves halves);

}  // namespace jaxgemm
