#pragma once

#include <optional>

#include <dodiff/sdvariable.h>

namespace dodiff {

/// How a loss combines its terms, each of which has been multiplied by its weight.
enum class LossReduce : uint8_t {
  none,
  sum,
  mean,                      ///< The sum, over that of the weights.
  meanByWeight,              ///< The same, but 0 and not NaN if the weights add up to 0.
  meanByNonzeroWeightCount,  ///< The sum, over the number of weights that are not 0; 0 if there are none.
};

/// For the losses whose labels are class numbers.
struct LabelOptions {
  /// The axis of the classes.
  int64_t axis = -1;
  /// A vector with a factor for each class. A mean then divides by the sum of the examples' factors.
  SDVariable classWeights{};
  /// Examples with this label, which need not be a class, have no loss and do not count for a mean.
  std::optional<int64_t> ignoreIndex{};
};

namespace loss {

/// The cross-entropy between `labels`, a distribution over the last axis, and softmax(logits).
/// The order of the arguments is SameDiff's.
DODIFF_API SDVariable softmaxCrossEntropy(const SDVariable& labels, const SDVariable& logits,
                                          LossReduce reduce = LossReduce::mean);

/// The same for integer class numbers, shaped like `logits` without the axis of the classes.
/// A label that is out of range throws when the graph runs.
DODIFF_API SDVariable sparseSoftmaxCrossEntropy(const SDVariable& logits, const SDVariable& labels,
                                                LossReduce reduce = LossReduce::mean, const LabelOptions& options = {});

/// The same where the log-softmax has been taken already: minus the element at each label.
DODIFF_API SDVariable negativeLogLikelihood(const SDVariable& logProbabilities, const SDVariable& labels,
                                            LossReduce reduce = LossReduce::mean, const LabelOptions& options = {});

/// Multiplies the terms by their weights, and combines them. The weights are a scalar, or have the terms' rank and
/// broadcast to them. An empty handle stands for 1.
DODIFF_API SDVariable weighted(const SDVariable& terms, const SDVariable& weights,
                               LossReduce reduce = LossReduce::meanByNonzeroWeightCount);

// SameDiff's losses, each of which ends in `weighted`. Labels and predictions have one shape. There is a term for each
// element, unless a comment says otherwise.

DODIFF_API SDVariable absoluteDifference(const SDVariable& labels, const SDVariable& predictions,
                                         const SDVariable& weights = {},
                                         LossReduce reduce = LossReduce::meanByNonzeroWeightCount);
DODIFF_API SDVariable meanSquaredError(const SDVariable& labels, const SDVariable& predictions,
                                       const SDVariable& weights = {},
                                       LossReduce reduce = LossReduce::meanByNonzeroWeightCount);
/// Half the squared error up to an error of `delta`, which is positive, and linear from there on.
DODIFF_API SDVariable huberLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights = {},
                                LossReduce reduce = LossReduce::meanByNonzeroWeightCount, double delta = 1);
/// max(0, 1 - t * prediction), where t is -1 for a label of 0 and 1 for a label of 1.
DODIFF_API SDVariable hingeLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights = {},
                                LossReduce reduce = LossReduce::meanByNonzeroWeightCount);
/// The binary cross-entropy of probabilities. `epsilon` is added inside both logarithms, and 0 log 0 is 0.
DODIFF_API SDVariable logLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights = {},
                              LossReduce reduce = LossReduce::meanByNonzeroWeightCount, double epsilon = 0);
/// The binary cross-entropy of sigmoid(logits). `labelSmoothing` moves the labels that share of the way to 1/2.
DODIFF_API SDVariable sigmoidCrossEntropy(const SDVariable& labels, const SDVariable& logits,
                                          const SDVariable& weights = {},
                                          LossReduce reduce = LossReduce::meanByNonzeroWeightCount,
                                          double labelSmoothing = 0);
/// A term for each slice along the last axis, which the weights may keep with size 1.
/// `labelSmoothing` moves the labels that share of the way to the uniform distribution.
DODIFF_API SDVariable softmaxCrossEntropy(const SDVariable& labels, const SDVariable& logits, const SDVariable& weights,
                                          LossReduce reduce = LossReduce::meanByNonzeroWeightCount,
                                          double labelSmoothing = 0);
/// exp(logRate) - count * logRate: the Poisson distribution's negative log-likelihood, without log(count!).
DODIFF_API SDVariable logPoisson(const SDVariable& counts, const SDVariable& logRates, const SDVariable& weights = {},
                                 LossReduce reduce = LossReduce::meanByNonzeroWeightCount);
/// The same with Stirling's approximation of log(count!), for counts above 1.
DODIFF_API SDVariable logPoissonFull(const SDVariable& counts, const SDVariable& logRates,
                                     const SDVariable& weights = {},
                                     LossReduce reduce = LossReduce::meanByNonzeroWeightCount);
/// 1 - sum(labels * predictions) along `axis`, which stays with size 1. Both are expected to have length 1 there.
DODIFF_API SDVariable cosineDistance(const SDVariable& labels, const SDVariable& predictions,
                                     const SDVariable& weights = {},
                                     LossReduce reduce = LossReduce::meanByNonzeroWeightCount, int64_t axis = -1);
/// For each example along axis 0, the mean over all pairs of its elements of the squared difference of their errors;
/// 0 if there is no pair. The other axes stay with size 1, and the weights may leave them out.
DODIFF_API SDVariable meanPairwiseSquaredError(const SDVariable& labels, const SDVariable& predictions,
                                               const SDVariable& weights = {},
                                               LossReduce reduce = LossReduce::meanByNonzeroWeightCount);

/// Connectionist temporal classification: for each example, minus the log-probability of all ways to spread its labels
/// over its steps, with repeats and with the class `blank` between them. It is infinite, with a gradient of 0, if there
/// is no way. `labels` is [batch, length], `logits` [batch, steps, classes], and the lengths say how much of each row
/// counts. Running throws for a length or a label that is out of range.
DODIFF_API SDVariable ctcLoss(const SDVariable& labels, const SDVariable& logits, const SDVariable& labelLengths,
                              const SDVariable& logitLengths, int64_t blank = 0);

/// Half the sum of the squares.
DODIFF_API SDVariable l2Loss(const SDVariable& x);

// These two give what a cross-entropy takes in place of a model's output, in its shape. They go back to before the
// softmax, log-softmax or sigmoid that the output ends in, also behind casts, reshapes, permutes, slices, clips,
// dropout, `exp` and `log`. Any other output is taken to be logits already.

struct Logits {
  SDVariable values;
  /// The axis of the classes.
  int64_t axis = -1;
};
/// For a softmax cross-entropy.
DODIFF_API Logits logitsOf(const SDVariable& output);
/// For a sigmoid cross-entropy: log(p / (1 - p)) for each probability p, exact even where p rounds to 1.
DODIFF_API SDVariable logOddsOf(const SDVariable& output);

}  // namespace loss
}  // namespace dodiff
