#include "runtime/training/updaters.h"

#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>

#include "graph/fail.h"

namespace dodiff {
namespace {

void checkNonNegative(std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0) fail("{} must be a finite number of at least 0, not {}", name, value);
}

void checkDecay(std::string_view name, double value) {
  if (std::isnan(value) || value < 0 || value >= 1) fail("{} must be at least 0 and below 1, not {}", name, value);
}

/// Moves a moving average on by one value, and returns it.
SDVariable advance(SDVariable& average, const SDVariable& value, double decay) {
  return average = average * decay + value * (1 - decay);
}

/// The total weight of the values in a moving average after t steps.
double weightSoFar(double decay, int64_t t) { return 1 - std::pow(decay, static_cast<double>(t)); }

UpdateRule rule(const Sgd& sgd) {
  checkNonNegative("learningRate", sgd.learningRate);
  return {.rate = [sgd](int64_t) { return sgd.learningRate; },
          .change = [](const SDVariable& g, const SDVariable& rate, Variables&) { return rate * g; }};
}

UpdateRule rule(const Adam& adam) {
  checkNonNegative("learningRate", adam.learningRate);
  checkNonNegative("epsilon", adam.epsilon);
  checkDecay("beta1", adam.beta1);
  checkDecay("beta2", adam.beta2);
  return {.stateCount = 2,
          .rate =
              [adam](int64_t t) {
                return adam.learningRate * std::sqrt(weightSoFar(adam.beta2, t)) / weightSoFar(adam.beta1, t);
              },
          .change =
              [adam](const SDVariable& g, const SDVariable& rate, Variables& state) {
                const SDVariable m = advance(state[0], g, adam.beta1);
                const SDVariable v = advance(state[1], square(g), adam.beta2);
                return rate * m / (sqrt(v) + adam.epsilon);
              }};
}

}  // namespace

UpdateRule ruleOf(const Updater& updater) {
  return std::visit([](const auto& settings) { return rule(settings); }, updater);
}

}  // namespace dodiff
