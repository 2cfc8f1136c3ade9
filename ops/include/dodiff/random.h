#pragma once

// Each random op draws anew on each call or training step. The draws follow from the graph's seed, the op's place
// among the graph's random ops, and the number of calls so far. A gradient sees the same draws as its forward pass.

#include <dodiff/sdvariable.h>

namespace dodiff {

/// `sizes` is an integer vector of the graph, such as `shape(x)`. Parameters that are variables broadcast to it.
namespace random {

/// From `low` up to, but not including, `high`. Integers are rounded down.
DODIFF_API SDVariable uniform(const SDVariable& sizes, const Operand& low = 0, const Operand& high = 1,
                              DType dtype = DType::f32);
DODIFF_API SDVariable normal(const SDVariable& sizes, const Operand& mean = 0, const Operand& standardDeviation = 1,
                             DType dtype = DType::f32);
/// `normal`, but no further than two standard deviations from the mean.
DODIFF_API SDVariable normalTruncated(const SDVariable& sizes, const Operand& mean = 0,
                                      const Operand& standardDeviation = 1, DType dtype = DType::f32);
/// The exponential of `normal`.
DODIFF_API SDVariable logNormal(const SDVariable& sizes, const Operand& mean = 0, const Operand& standardDeviation = 1,
                                DType dtype = DType::f32);
/// With a mean of 1 / rate. Throws if `rate` is a number that is not positive.
DODIFF_API SDVariable exponential(const SDVariable& sizes, const Operand& rate = 1, DType dtype = DType::f32);
/// The number of successes. Throws if `trials` is negative or `probability` is not from 0 to 1.
DODIFF_API SDVariable binomial(const SDVariable& sizes, int32_t trials, double probability, DType dtype = DType::f32);
/// 1 with that probability, else 0.
DODIFF_API SDVariable bernoulli(const SDVariable& sizes, const Operand& probability, DType dtype = DType::f32);
/// For each slice along the last axis, `count` class numbers drawn from softmax(logits), as i64.
DODIFF_API SDVariable multinomial(const SDVariable& logits, int64_t count);

}  // namespace random

/// A bool scalar that is true in a training step, and false elsewhere, in the graph of `neighbour`.
/// It is known when a run is compiled, so a `where` on it costs nothing.
DODIFF_API SDVariable isTraining(const SDVariable& neighbour);

namespace nn {

/// The share is named, because frameworks differ on whether a bare number is what is dropped or what is kept.
struct DropoutOptions {
  /// The probability that an element becomes 0.
  double rate = 0.5;
  /// Whether it also drops outside of training, as for Monte Carlo estimates.
  bool always = false;
};

/// In a training step, sets elements to 0 at random and divides the others by `1 - rate`. Elsewhere it gives x.
DODIFF_API SDVariable dropout(const SDVariable& x, const DropoutOptions& options = {});

}  // namespace nn
}  // namespace dodiff
