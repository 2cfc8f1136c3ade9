#pragma once

// Each method has the `Formulas` of its graphs, and a function that minimizes a problem that was compiled from those.

#include "runtime/minimize/problem.h"

namespace dodiff::minimizers {

std::vector<Variables> lbfgsFormulas(const SDVariable& loss, const SDVariable& point);
Minimum lbfgs(Problem& problem, const Lbfgs& options);

std::vector<Variables> levenbergMarquardtFormulas(const SDVariable& residuals, const SDVariable& point);
Minimum levenbergMarquardt(Problem& problem, const LevenbergMarquardt& options);

}  // namespace dodiff::minimizers
