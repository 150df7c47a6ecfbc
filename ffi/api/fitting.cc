#include "api/fitting.h"

#include <memory>

#include "api/families.h"
#include "core/portable.h"
#include "plan/cost_model.h"
#include "plan/planner.h"

namespace jaxgemm {

std::vector<Candidate> list_candidates(const MatrixView& view, const Device& device,
                                       const Request& request) {
  struct Query {
    MatrixView view;
    Request request;
    Planner planner;

    Query(const MatrixView& given, const Device& device, const Request& asked)
        : view(given), request(asked), planner(view, device, kernels_for(view.kind()), request) {}
  };
  const auto query = std::make_shared<const Query>(view, device, request);
  const Planner& planner = query->planner;
  const Plan best = planner.best();
  std::vector<Candidate> candidates;
  for (const Kernel* kernel : planner.allowed()) {
    if (!best.kernel || planner.tier(*kernel) != planner.tier(*best.kernel)) continue;
    const std::vector<Plan> plans = planner.plans_of(*kernel);
    // An estimate may rest on plans for other problems, so the kernel's plans are made again.
    for (size_t i = 0; i < plans.size(); ++i) {
      candidates.push_back({text(kernel->name, "@", kernel->label(plans[i])), [query, kernel, i] {
                              return query->planner.plans_of(*kernel).at(i).microseconds;
                            }});
    }
  }
  return candidates;
}

std::vector<double> estimates_with(const std::vector<const Candidate*>& candidates,
                                   const std::vector<double>& values) {
  if (values.size() != fitted_values.size())
    refuse("there are ", values.size(), " values for ", fitted_values.size(), " constants");
  struct Restorer {
    const decltype(fitted_values) built = fitted_values;
    ~Restorer() { fitted_values = built; }
  } restorer;
  std::ranges::copy(values, fitted_values.begin());
  std::vector<double> estimates;
  for (const Candidate* candidate : candidates) {
    if (!candidate) refuse("a candidate is None");
    estimates.push_back(candidate->microseconds());
  }
  return estimates;
}

}  // namespace jaxgemm
