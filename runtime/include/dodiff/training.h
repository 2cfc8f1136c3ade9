#pragma once

#include <cstdint>
#include <variant>
#include <vector>

namespace dodiff {

/// Subtracts `learningRate * g`.
struct Sgd {
  double learningRate = 1e-3;
};

/// Subtracts `learningRate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon)` in step t, from 1.
/// m and v are the moving averages of the gradient and of its square.
struct Adam {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// The rule that turns a variable's gradient g into its change.
using Updater = std::variant<Sgd, Adam>;

struct TrainingConfig {
  Updater updater = Adam{};
  /// The last batch of an epoch may be shorter.
  int64_t batchSize = 32;
  /// Whether each epoch takes the examples in a new order, which follows from the graph's seed.
  bool shuffle = true;
};

/// The losses of one call of `fit`.
struct History {
  /// Each step's loss, before its update.
  std::vector<double> stepLosses;
  /// The mean of each epoch's step losses, weighted by the batches' sizes.
  std::vector<double> epochLosses;
};

}  // namespace dodiff
