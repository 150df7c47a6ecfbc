// What the sweep and the fitter ask of the cost models.
#pragma once

#include <functional>
#include <vector>

#include "plan/family.h"

namespace jaxgemm {

struct Candidate {
  std::string name;  // that forces it, as a request's glob
  std::function<double()> microseconds;
};

// The plans among which the planner chooses by their estimates, in its order.
std::vector<Candidate> list_candidates(const MatrixView& view, const Device& device,
                                       const Request& request);

// Their estimates with these values of kFittedConstants. Nothing else may plan meanwhile.
std::vector<double> estimates_with(const std::vector<const Candidate*>& candidates,
                                   const std::vector<double>& values);

}  // namespace jaxgemm
