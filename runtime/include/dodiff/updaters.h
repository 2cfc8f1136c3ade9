#pragma once

// The rules that turn a variable's gradient g into what is subtracted from it. Apart from AdamW, the formulas and
// defaults are SameDiff's. Below, `rate` is the learning rate times the schedule's factor, t counts the variable's
// updates from 1, and m and v are the moving averages of g and g², with the decays beta1 and beta2.

#include <variant>

namespace dodiff {

/// rate * g
struct Sgd {
  double learningRate = 1e-3;
};

/// momentum * u - (1 + momentum) * u', where the velocity u becomes u' = momentum * u - rate * g
struct Nesterovs {
  double learningRate = 0.1;
  double momentum = 0.9;
};

/// rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon)
struct Adam {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// rate * (m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + epsilon) + weightDecay * w), as in PyTorch
struct AdamW {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0.01;
};

/// rate / (1 - beta1^t) * m / (u + epsilon), where u becomes max(beta2 * u, |g|)
struct AdaMax {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// rate / (1 - beta1^t) * (beta1 * m + (1 - beta1) * g) / (sqrt(v) + epsilon)
/// Since v is not corrected for its start at 0, the first steps are much longer than Adam's.
struct Nadam {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// Adam, with the largest v so far in place of v.
struct AMSGrad {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// Adam, where v becomes beta2 * v + (1 - beta2) * (g - m)² + epsilon.
struct AdaBelief {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-14;
};

/// rate * g / (sqrt(s) + epsilon), where s is epsilon plus the sum of all g² so far
struct AdaGrad {
  double learningRate = 0.1;
  double epsilon = 1e-6;
};

/// rate * d, where d = g * sqrt(u + epsilon) / sqrt(v + epsilon). u is the moving average of the earlier d².
/// Both averages decay by rho.
struct AdaDelta {
  double learningRate = 1;
  double rho = 0.95;
  double epsilon = 1e-6;
};

/// rate * g / (sqrt(v) + epsilon), where v starts at epsilon and decays by `decay`
struct RmsProp {
  double learningRate = 0.1;
  double decay = 0.95;
  double epsilon = 1e-8;
};

/// g itself: SGD with a learning rate of 1. To keep a variable as it is, freeze it.
struct NoOp {};

using Updater =
    std::variant<Sgd, Nesterovs, Adam, AdamW, AdaMax, Nadam, AMSGrad, AdaBelief, AdaGrad, AdaDelta, RmsProp, NoOp>;

}  // namespace dodiff
