// The losses that are formulas over other ops, and how all losses are weighted and combined.

#include <cmath>
#include <numbers>

#include <dodiff/activations.h>
#include <dodiff/loss.h>

#include "ops/support/elementwise.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/sizes.h"

namespace dodiff {
namespace {

/// Broadcasting would compare each of the labels [n] with each of the predictions [n, 1].
void expectPair(std::string_view name, const SDVariable& labels, const SDVariable& predictions) {
  const bool fits = !labels.hasRank() || !predictions.hasRank() || canMatch(labels.getShape(), predictions.getShape());
  if (!fits || labels.dataType() != predictions.dataType() || !isFloat(labels.dataType())) {
    fail("{}: the labels {} and the predictions {} need one shape and one floating-point type", name, typeOf(labels),
         typeOf(predictions));
  }
}

/// Weights and combines the terms that a formula makes of the labels and the predictions.
SDVariable lossOfPairs(std::string_view name, const SDVariable& labels, const SDVariable& predictions,
                       const SDVariable& weights, LossReduce reduce,
                       const std::function<SDVariable(const SDVariable&, const SDVariable&)>& terms) {
  expectPair(name, labels, predictions);
  return roundedOnce({labels, predictions, weights}, [&](auto& labels, auto& predictions, auto& weights) {
    return loss::weighted(terms(labels, predictions), weights, reduce);
  });
}

SDVariable weightOfEach(const SDVariable& terms, const SDVariable& weights) {
  if (terms.hasRank() && weights.hasRank() && weights.rank() > 0) {
    const std::optional<Shape> both = broadcastShapes(terms.getShape(), weights.getShape());
    if (weights.rank() != terms.rank() || !both || !canMatch(*both, terms.getShape())) {
      fail("the weights {} must be a scalar, or have the rank of the loss's terms {} and broadcast to them",
           typeOf(weights), typeOf(terms));
    }
  }
  return broadcastTo(castTo(weights, terms.dataType()), shape(terms));
}

SDVariable timesLog(const SDVariable& factor, const SDVariable& x) {
  return where((factor == 0) & (x == 0), 0, factor * log(x));
}

SDVariable smoothed(const SDVariable& labels, double share, const Operand& target) {
  if (std::isnan(share) || share < 0 || share > 1) fail("the label smoothing must be from 0 to 1, but is {}", share);
  return share == 0 ? labels : labels * (1 - share) + scalarLike(labels, target) * share;
}

SDVariable poissonTerms(const SDVariable& counts, const SDVariable& logRates) {
  return exp(logRates) - counts * logRates;
}

/// The mean squared difference of two of an example's errors is twice their unbiased variance.
SDVariable pairwiseTerms(const SDVariable& labels, const SDVariable& predictions) {
  const SDVariable error = predictions - labels;
  const Sizes axes = axisRange(1, error.rank());
  const SDVariable count = castTo(productOf(sizesOf(error, 1), std::ssize(axes)), error.dataType());
  return 2 * squaredNorm(error - mean(error, axes, KeepDims::yes), axes, KeepDims::yes) / maximum(count - 1, 1);
}

}  // namespace

SDVariable loss::weighted(const SDVariable& terms, const SDVariable& weights, LossReduce reduce) {
  return roundedOnce({terms, weights}, [&](auto& terms, auto& weights) {
    const SDVariable factors = weights ? weightOfEach(terms, weights) : SDVariable();
    SDVariable products = weights ? terms * factors : terms;
    if (reduce == LossReduce::none) return products;
    if (reduce == LossReduce::sum) return sum(products);
    if (!weights) return reduce == LossReduce::mean ? mean(terms) : where(size(terms) == 0, 0, mean(terms));

    const DType wide = countingType(terms.dataType());
    const SDVariable total = sum(castTo(products, wide));
    const SDVariable count = sum(castTo(reduce == LossReduce::meanByNonzeroWeightCount ? factors != 0 : factors, wide));
    return castTo(reduce == LossReduce::mean ? total / count : where(count == 0, 0, total / count), terms.dataType());
  });
}

SDVariable loss::absoluteDifference(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                                    LossReduce reduce) {
  return lossOfPairs("absoluteDifference", labels, predictions, weights, reduce,
                     [](auto& y, auto& p) { return abs(p - y); });
}

SDVariable loss::meanSquaredError(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                                  LossReduce reduce) {
  return lossOfPairs("meanSquaredError", labels, predictions, weights, reduce,
                     [](auto& y, auto& p) { return square(p - y); });
}

SDVariable loss::huberLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                           LossReduce reduce, double delta) {
  if (!(delta > 0)) fail("huberLoss: delta must be positive, but is {}", delta);
  return lossOfPairs("huberLoss", labels, predictions, weights, reduce, [&](auto& y, auto& p) {
    const SDVariable error = p - y;
    return where(abs(error) <= delta, square(error) / 2, delta * (abs(error) - delta / 2));
  });
}

SDVariable loss::hingeLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                           LossReduce reduce) {
  return lossOfPairs("hingeLoss", labels, predictions, weights, reduce,
                     [](auto& y, auto& p) { return nn::relu(1 - (2 * y - 1) * p); });
}

SDVariable loss::logLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                         LossReduce reduce, double epsilon) {
  return lossOfPairs("logLoss", labels, predictions, weights, reduce,
                     [&](auto& y, auto& p) { return -timesLog(y, p + epsilon) - timesLog(1 - y, 1 - p + epsilon); });
}

SDVariable loss::sigmoidCrossEntropy(const SDVariable& labels, const SDVariable& logits, const SDVariable& weights,
                                     LossReduce reduce, double labelSmoothing) {
  return lossOfPairs("sigmoidCrossEntropy", labels, logits, weights, reduce, [&](auto& y, auto& z) {
    const SDVariable targets = smoothed(y, labelSmoothing, 0.5);
    return targets * nn::softplus(-z) + (1 - targets) * nn::softplus(z);
  });
}

SDVariable loss::softmaxCrossEntropy(const SDVariable& labels, const SDVariable& logits, const SDVariable& weights,
                                     LossReduce reduce, double labelSmoothing) {
  const bool keepsClasses = weights && weights.hasRank() && logits.hasRank() && weights.rank() == logits.rank();
  const SDVariable perExample = keepsClasses ? squeeze(weights, {-1}) : weights;
  return lossOfPairs("softmaxCrossEntropy", labels, logits, perExample, reduce, [&](auto& y, auto& z) {
    const SDVariable targets = smoothed(y, labelSmoothing, 1 / castTo(sizeAt(y, -1), y.dataType()));
    return softmaxCrossEntropy(targets, z, LossReduce::none);
  });
}

SDVariable loss::logPoisson(const SDVariable& counts, const SDVariable& logRates, const SDVariable& weights,
                            LossReduce reduce) {
  return lossOfPairs("logPoisson", counts, logRates, weights, reduce, poissonTerms);
}

SDVariable loss::logPoissonFull(const SDVariable& counts, const SDVariable& logRates, const SDVariable& weights,
                                LossReduce reduce) {
  return lossOfPairs("logPoissonFull", counts, logRates, weights, reduce, [](auto& k, auto& z) {
    const SDVariable stirling = k * log(k) - k + log(2 * std::numbers::pi * k) / 2;
    return poissonTerms(k, z) + where(k > 1, stirling, 0);
  });
}

SDVariable loss::cosineDistance(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                                LossReduce reduce, int64_t axis) {
  return lossOfPairs("cosineDistance", labels, predictions, weights, reduce,
                     [&](auto& y, auto& p) { return 1 - sum(y * p, {axis}, KeepDims::yes); });
}

SDVariable loss::meanPairwiseSquaredError(const SDVariable& labels, const SDVariable& predictions,
                                          const SDVariable& weights, LossReduce reduce) {
  const int64_t rank = (labels.hasRank() ? labels : predictions).rank();
  if (rank < 2) fail("meanPairwiseSquaredError: needs [examples, elements...], but got {}", typeOf(labels));
  const bool isVector = weights && weights.hasRank() && weights.rank() == 1;
  return lossOfPairs("meanPairwiseSquaredError", labels, predictions,
                     isVector ? beforeOnes(weights, rank - 1) : weights, reduce, pairwiseTerms);
}

SDVariable loss::l2Loss(const SDVariable& x) {
  return roundedOnce({x}, [](auto& x) { return squaredNorm(x) / 2; });
}

}  // namespace dodiff
