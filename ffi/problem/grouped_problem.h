#pragma once

#include "problem/problem.h"

namespace jaxgemm {

// As the handler's attributes give it. Both throw std::invalid_argument.
Grouping make_grouping(std::string_view ragged, int64_t batch, int64_t all_groups, int64_t groups,
                       uintptr_t sizes, uintptr_t offsets);

// `problem` once for each group. jaxgemm/_native.pyi has the forms that it may take.
Problem grouped_problem(Problem problem, Grouping grouping);

}  // namespace jaxgemm
