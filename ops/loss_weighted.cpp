// The losses that are formulas over other ops, and how all losses are weighted and combined.

#include <cmath>
#include <numbers>

#include <dodiff/activations.h>
#include <dodiff/loss.h>

#include "ops/elementwise.h"
#include "ops/operands.h"
#include "ops/sizes.h"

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

SDVariable errors(std::string_view name, const SDVariable& labels, const SDVariable& predictions) {
  expectPair(name, labels, predictions);
  return predictions - labels;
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

}  // namespace

SDVariable loss::weighted(const SDVariable& terms, const SDVariable& weights, LossReduce reduce) {
  const SDVariable factors = weights ? weightOfEach(terms, weights) : SDVariable();
  SDVariable products = weights ? terms * factors : terms;
  if (reduce == LossReduce::none) return products;
  if (reduce == LossReduce::sum) return sum(products);
  if (!weights) return reduce == LossReduce::mean ? mean(terms) : where(size(terms) == 0, 0, mean(terms));

  const DType wide = countingType(terms.dataType());
  const SDVariable total = sum(castTo(products, wide));
  const SDVariable count = sum(castTo(reduce == LossReduce::meanByNonzeroWeightCount ? factors != 0 : factors, wide));
  return castTo(reduce == LossReduce::mean ? total / count : where(count == 0, 0, total / count), terms.dataType());
}

SDVariable loss::absoluteDifference(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                                    LossReduce reduce) {
  return weighted(abs(errors("absoluteDifference", labels, predictions)), weights, reduce);
}

SDVariable loss::meanSquaredError(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                                  LossReduce reduce) {
  return weighted(square(errors("meanSquaredError", labels, predictions)), weights, reduce);
}

SDVariable loss::huberLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                           LossReduce reduce, double delta) {
  if (!(delta > 0)) fail("huberLoss: delta must be positive, but is {}", delta);
  const SDVariable error = errors("huberLoss", labels, predictions);
  return weighted(where(abs(error) <= delta, square(error) / 2, delta * (abs(error) - delta / 2)), weights, reduce);
}

SDVariable loss::hingeLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                           LossReduce reduce) {
  expectPair("hingeLoss", labels, predictions);
  return weighted(nn::relu(1 - (2 * labels - 1) * predictions), weights, reduce);
}

SDVariable loss::logLoss(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                         LossReduce reduce, double epsilon) {
  expectPair("logLoss", labels, predictions);
  const SDVariable terms = -timesLog(labels, predictions + epsilon) - timesLog(1 - labels, 1 - predictions + epsilon);
  return weighted(terms, weights, reduce);
}

SDVariable loss::sigmoidCrossEntropy(const SDVariable& labels, const SDVariable& logits, const SDVariable& weights,
                                     LossReduce reduce, double labelSmoothing) {
  expectPair("sigmoidCrossEntropy", labels, logits);
  const SDVariable targets = smoothed(labels, labelSmoothing, 0.5);
  return weighted(targets * nn::softplus(-logits) + (1 - targets) * nn::softplus(logits), weights, reduce);
}

SDVariable loss::softmaxCrossEntropy(const SDVariable& labels, const SDVariable& logits, const SDVariable& weights,
                                     LossReduce reduce, double labelSmoothing) {
  expectPair("softmaxCrossEntropy", labels, logits);
  const SDVariable targets = smoothed(labels, labelSmoothing, 1 / castTo(sizeAt(labels, -1), labels.dataType()));
  const bool keepsClasses = weights && weights.hasRank() && logits.hasRank() && weights.rank() == logits.rank();
  return weighted(softmaxCrossEntropy(targets, logits, LossReduce::none),
                  keepsClasses ? squeeze(weights, {-1}) : weights, reduce);
}

SDVariable loss::logPoisson(const SDVariable& counts, const SDVariable& logRates, const SDVariable& weights,
                            LossReduce reduce) {
  expectPair("logPoisson", counts, logRates);
  return weighted(exp(logRates) - counts * logRates, weights, reduce);
}

SDVariable loss::logPoissonFull(const SDVariable& counts, const SDVariable& logRates, const SDVariable& weights,
                                LossReduce reduce) {
  const SDVariable terms = logPoisson(counts, logRates, {}, LossReduce::none);
  const SDVariable stirling = counts * log(counts) - counts + log(2 * std::numbers::pi * counts) / 2;
  return weighted(terms + where(counts > 1, stirling, 0), weights, reduce);
}

SDVariable loss::cosineDistance(const SDVariable& labels, const SDVariable& predictions, const SDVariable& weights,
                                LossReduce reduce, int64_t axis) {
  expectPair("cosineDistance", labels, predictions);
  return weighted(1 - sum(labels * predictions, {axis}, KeepDims::yes), weights, reduce);
}

SDVariable loss::meanPairwiseSquaredError(const SDVariable& labels, const SDVariable& predictions,
                                          const SDVariable& weights, LossReduce reduce) {
  const SDVariable error = errors("meanPairwiseSquaredError", labels, predictions);
  if (error.rank() < 2) fail("meanPairwiseSquaredError: needs [examples, elements...], but got {}", typeOf(error));
  const Sizes axes = axisRange(1, error.rank());
  // The mean squared difference of two elements is twice their unbiased variance.
  const SDVariable count = castTo(productOf(sizesOf(error, 1), std::ssize(axes)), error.dataType());
  const SDVariable spread = squaredNorm(error - mean(error, axes, KeepDims::yes), axes, KeepDims::yes);
  const bool isVector = weights && weights.hasRank() && weights.rank() == 1;
  return weighted(2 * spread / maximum(count - 1, 1), isVector ? beforeOnes(weights, std::ssize(axes)) : weights,
                  reduce);
}

SDVariable loss::l2Loss(const SDVariable& x) { return squaredNorm(x) / 2; }

}  // namespace dodiff
