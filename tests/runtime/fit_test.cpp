#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>

#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE("SGD and Adam follow their formulas over full and short batches", "[training]") {
  const std::vector<std::vector<double>> batches = {{1, 2}, {6}};
  for (const bool isAdam : {false, true}) {
    SameDiff sd;
    const SDVariable w = sd.var("w", f64({}, {0.5}));
    mean(square(w - sd.placeHolder("x", DType::f64, {"batch"})));
    sd.setTrainingConfig({.updater = isAdam ? Updater(Adam{0.1}) : Sgd{0.1}, .batchSize = 2, .shuffle = false});
    const History history = sd.fit({{"x", f64({1, 2, 6})}}, 3);

    double weight = 0.5;
    double m = 0;
    double v = 0;
    std::vector<double> losses;
    for (int t = 1; t <= 6; ++t) {
      const std::vector<double>& batch = batches[(t - 1) % 2];
      double g = 0;
      double& loss = losses.emplace_back();
      for (const double x : batch) {
        g += 2 * (weight - x) / batch.size();
        loss += (weight - x) * (weight - x) / batch.size();
      }
      m = (0.9 * m) + (0.1 * g);
      v = (0.999 * v) + (0.001 * g * g);
      const double correction = std::sqrt(1 - std::pow(0.999, t)) / (1 - std::pow(0.9, t));
      weight -= 0.1 * (isAdam ? correction * m / (std::sqrt(v) + 1e-8) : g);
    }
    CHECK_THAT(f64(history.stepLosses), CloseTo(f64(losses)));
    CHECK_THAT(w.getArr(), CloseTo(f64({}, {weight})));
  }
}
