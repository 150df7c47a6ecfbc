// What the cost models share. Their constants are fitted together, to the times of many plans, so
// that the cheapest plan by estimate is the fastest. One alone means little.
//
// A new constant is a JAXGEMM_FITTED in its model, and a line with a guess above 0 in fitted.inc.
// It is a time in clocks unless its comment gives another unit.
#pragma once

#include <cmath>

#include "core/device.h"
#include "plan/plan.h"

namespace jaxgemm {

// Of the models, whatever the card's own clock is.
inline constexpr double kClocksPerMicrosecond = 1700;

struct FittedConstant {
  std::string_view model, name;
  double value;
};

inline constexpr FittedConstant kFittedConstants[] = {
#include "plan/fitted.inc"
};

// What the models read. Only the fitter ever tries other values.
inline constinit auto fitted_values = [] {
  std::array<double, std::size(kFittedConstants)> values;
  std::ranges::transform(kFittedConstants, values.begin(), &FittedConstant::value);
  return values;
}();

// The base of a model's constants. Its objects are constexpr, so the compiler finds each value.
struct Fit {
  std::string_view model;

  constexpr const double& find(std::string_view name) const {
    for (size_t i = 0; i < fitted_values.size(); ++i) {
      if (kFittedConstants[i].model == model && kFittedConstants[i].name == name)
        return fitted_values[i];
    }
    throw std::logic_error("plan/fitted.inc has no line for this constant");
  }
};

#define JAXGEMM_FITTED(name) const double& name = find(#name)

// The time of activities that overlap: the higher the exponent, the better they hide each other.
inline double overlapped(std::initializer_list<double> times, double exponent) {
  double sum = 0;
  for (double time : times) sum += std::pow(time, exponent);
  return std::pow(sum, 1 / exponent);
}

inline double memory_clocks(double bytes, const Device& device) {
  return bytes / device.memory_bytes_per_second * 1e6 * kClocksPerMicrosecond;
}

}  // namespace jaxgemm
