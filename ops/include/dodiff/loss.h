#pragma once

#include <optional>

#include <dodiff/sdvariable.h>

namespace dodiff {

/// How a loss combines its examples.
enum class LossReduce : uint8_t { none, sum, mean };

/// For the losses whose labels are class numbers.
struct LabelOptions {
  /// The axis of the classes.
  int64_t axis = -1;
  /// A vector with a factor for each class. A mean then divides by the sum of the examples' factors.
  SDVariable classWeights;
  /// Examples with this label, which need not be a class, have no loss and do not count for a mean.
  std::optional<int64_t> ignoreIndex;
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

}  // namespace loss
}  // namespace dodiff
