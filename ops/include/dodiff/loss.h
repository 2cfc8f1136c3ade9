#pragma once

#include <dodiff/sdvariable.h>

namespace dodiff {

/// How a loss combines its examples.
enum class LossReduce : uint8_t { none, sum, mean };

namespace loss {

/// The cross-entropy between `labels`, a distribution over the last axis, and softmax(logits).
/// The order of the arguments is SameDiff's.
DODIFF_API SDVariable softmaxCrossEntropy(const SDVariable& labels, const SDVariable& logits,
                                          LossReduce reduce = LossReduce::mean);

/// The same for integer class numbers, shaped like `logits` without its last axis.
/// A label that is out of range throws when the graph runs.
DODIFF_API SDVariable sparseSoftmaxCrossEntropy(const SDVariable& logits, const SDVariable& labels,
                                                LossReduce reduce = LossReduce::mean);

}  // namespace loss
}  // namespace dodiff
