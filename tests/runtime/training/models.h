#pragma once

// Small models and data for the tests of training.

#include <dodiff/samediff.h>

#include "tests/support/tensors.h"

namespace dodiff::test {

/// The loss `sum((w - x)^2)`, averaged over the batch: "x" is [batch, 2], and "w" starts as [0.5, -1].
SameDiff bowl(const TrainingConfig& config, DType dtype = DType::f64);

enum class Layers : uint8_t { plain, withNormAndDropout };

/// Two dense layers, "hidden/" and "head/", from "x" (f32[batch,4]) to "logits" (3 classes), and their "loss" against
/// "label" (i32[batch]). The batch norm is "norm/".
SameDiff classifier(const TrainingConfig& config, Layers layers = Layers::plain, uint64_t seed = 0);

/// Examples for it, with labels that can be learned.
TensorMap examples(int64_t count, uint64_t seed = 1);

/// Gives "logits" (3 classes) for each token of "ids" (i64[batch,length], below 6), from that token and the mean of
/// those that "mask" (f32) marks. Its "loss" against "label" (i64) ignores -100.
SameDiff tagger(const TrainingConfig& config, const Dim& length = "length");

/// Single examples for it, of 1 to 7 tokens.
std::vector<TensorMap> sentences(int64_t count);

TensorMap weightsOf(const SameDiff& sd);

/// Checks that all are close or, by default, equal.
void checkSame(const TensorMap& actual, const TensorMap& expected, Tolerance tolerance = {});

/// Stops the call after that many of its steps.
Listener stopAfter(size_t steps);

}  // namespace dodiff::test
