#include "ops/nn/norms.h"

#include <cmath>
#include <limits>

#include <dodiff/generators.h>
#include <dodiff/slicing.h>

#include "ops/control_flow/ops.h"
#include "ops/nn/batch_norm.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

SDVariable inverseDeviation(const NodeContext& c, const SDVariable& variance) {
  return rsqrt(variance + c.attr<double>("epsilon"));
}

/// The number of x's elements for each of `reduced`.
SDVariable sliceLength(const SDVariable& x, const SDVariable& reduced) {
  return castTo(size(x) / maximum(size(reduced), 1), x.dataType());
}

/// Cheaper than `mean`, which is also exact for equal values.
SDVariable sliceMeans(const BuildContext& c, const SDVariable& x) {
  const SDVariable totals = sum(x, axesOf(c), KeepDims::yes);
  return totals / sliceLength(x, totals);
}

Shapes standardizeShapes(const InferContext& c) {
  Shape statistics(c.rank(), 1);
  if (c.inputCount() > 1) {
    const std::optional<Sizes> axes = c.ints(1);
    if (!axes) return {c.shape(), unknownShape(c.rank()), unknownShape(c.rank())};
    const std::vector<bool> reduced = axisMask(*axes, c.rank());
    for (size_t axis = 0; axis < c.rank(); ++axis) statistics[axis] = reduced[axis] ? Dim(1) : c.shape()[axis];
  }
  return {c.shape(), statistics, statistics};
}

Variables standardizeGradient(const GradContext& c) {
  const SDVariable& x = c.arg();
  const SDVariable& y = c.out(0);
  SDVariable total;
  const auto add = [&](const SDVariable& term) { total = total ? total + term : term; };
  const auto shared = [&](const SDVariable& g) { return broadcastTo(g / sliceLength(x, g), shape(x)); };
  if (const SDVariable& g = c.grad(0)) {
    add((g - sliceMeans(c, g) - y * sliceMeans(c, g * y)) * inverseDeviation(c, c.out(2)));
  }
  if (c.grad(1)) add(shared(c.grad(1)));
  if (c.grad(2)) add(shared(c.grad(2)) * 2 * (x - c.out(1)));
  return {total};
}

/// The corrected two-pass algorithm: the pass that sums the squared offsets from a rounded mean also sums the offsets,
/// which tell its error. So equal elements give exactly 0, and a large mean costs no accuracy.
Variables decomposeStandardize(const BuildContext& c) {
  const SDVariable& x = c.arg();
  const SDVariable estimate = sliceMeans(c, x);
  const SDVariable offsets = x - estimate;
  const SDVariable error = sliceMeans(c, offsets);
  const SDVariable meanSquare = sliceMeans(c, square(offsets));

  const double precision =
      x.dataType() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const SDVariable isFlat = meanSquare <= square(error) * (1 + 16 * precision);
  const SDVariable variance = where(isFlat, 0, meanSquare - square(error));
  const SDVariable center = estimate + error;
  // The digits of the mean that `center` has no room for.
  const SDVariable rest = where(isFlat, 0, error - (center - estimate));
  return {(x - center - rest) * inverseDeviation(c, variance), center, variance};
}

/// A vector, made to broadcast along one axis of x.
SDVariable alongAxis(const SDVariable& vector, const SDVariable& x, int64_t axis) {
  if (!vector) return vector;
  const auto index = static_cast<int64_t>(normalizeAxis(axis, x.rank()));
  const Sizes inserted = axisRange(1, x.rank() - index);
  return inserted.empty() ? vector : expandDims(vector, inserted);
}

Sizes axesBut(const SDVariable& x, int64_t axis) {
  Sizes axes = axisRange(0, x.rank());
  std::erase(axes, normalizeAxis(axis, axes.size()));
  return axes;
}

Shapes batchNormShape(const InferContext& c) {
  const Dim& channels = c.shape()[normalizeAxis(c.attr<int64_t>("axis"), c.rank())];
  for (size_t i = 1; i < c.inputCount(); ++i) {
    if (c.type(i).shape && (c.rank(i) != 1 || !unify(c.shape(i)[0], channels))) {
      fail("operand {} is {}, but needs an element for each of the {} channels of {}", i, c.type(i), channels,
           c.type());
    }
  }
  return sameShape(c);
}

Variables batchNormGradients(const GradContext& c) {
  const auto axis = c.attr<int64_t>("axis");
  const SDVariable x = widened(c.arg(0));
  const SDVariable g = widened(c.grad());
  const SDVariable inverse = inverseDeviation(c, widened(c.arg(4)));
  const SDVariable factor = widened(c.arg(1)) * inverse;
  const SDVariable ofBias = sum(g, axesBut(x, axis));
  const SDVariable ofScale = sum(g * (x - alongAxis(widened(c.arg(3)), x, axis)), axesBut(x, axis)) * inverse;
  Variables gradients = {g * alongAxis(factor, x, axis), ofScale, ofBias, -ofBias * factor,
                         -0.5 * ofScale * factor * inverse};
  for (SDVariable& gradient : gradients) gradient = castTo(gradient, c.arg().dataType());
  return gradients;
}

/// One product and one sum with a value for each channel, which a convolution before them absorbs.
Variables decomposeBatchNorm(const BuildContext& c) {
  const auto axis = c.attr<int64_t>("axis");
  const SDVariable factor = c.arg(1) * inverseDeviation(c, c.arg(4));
  return {c.arg() * alongAxis(factor, c.arg(), axis) + alongAxis(c.arg(2) - c.arg(3) * factor, c.arg(), axis)};
}

/// Applies the scale and bias that are given to y, which was computed from `widened(x)`, and returns to x's type.
SDVariable affine(SDVariable y, const SDVariable& scale, const SDVariable& bias, const SDVariable& x) {
  if (scale) y *= widened(scale);
  if (bias) y += widened(bias);
  return castTo(y, x.dataType());
}

/// Normalizes each group of an image that `inGroups` has arranged.
SDVariable normalizedGroups(const SDVariable& grouped, const SDVariable& scale, const SDVariable& bias,
                            double epsilon) {
  const auto column = [&](const SDVariable& vector) {
    return vector ? expandDims(reshape(vector, sizesOf(grouped, 1, 3)), {2}) : vector;
  };
  return normalized(grouped, column(scale), column(bias), {2, 3}, epsilon).output;
}

}  // namespace

/// (x, axes) gives x with the mean 0 and the variance 1 in each slice, and the mean and variance that it had.
const OpDef kStandardize{
    .name = "standardize",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::shape},
    .optionalOperands = 1,
    .attributes = {{"epsilon", 1e-5}},
    .inferTypes = [](const InferContext& c) { return DTypes(3, checkOperands(c, Kinds::floating)); },
    .inferShapes = standardizeShapes,
    .doDiff = standardizeGradient,
    .batch = batchAlongAxesIn(1),
    .decompose = decomposeStandardize,
};

const OpDef kBatchNorm{
    .name = "batch_norm",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data, Role::data, Role::data, Role::data},
    .attributes = {{"epsilon", 1e-5}, {"momentum", 0.9}, {"axis", int64_t{1}}, {"imported", false}},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = batchNormShape,
    .doDiff = batchNormGradients,
    .decompose = decomposeBatchNorm,
};

Axes axesFrom(const SDVariable& x, int64_t first) {
  if (!x.hasRank()) return range(first, first < 0 ? toVariable(0, x, DType::i64) : size(shape(x)));
  if (first != x.rank()) normalizeAxis(first, x.getShape().size());
  return axisRange(first, first < 0 ? 0 : x.rank());
}

SDVariable inGroups(const SDVariable& x, int64_t groups) {
  if (x.hasRank() && x.rank() < 2)
    fail("{:?} is {}, but needs axes for the batch and the channels", x.name(), typeOf(x));
  if (groups < 1 || (x.hasRank() && x.getShape()[1].isNumber() && x.getShape()[1].number() % groups != 0)) {
    fail("the channels of {:?}, which is {}, cannot form {} groups", x.name(), typeOf(x), groups);
  }
  const SDVariable positions = prod(sizesOf(x, 2), {0}, KeepDims::yes);
  return reshape(x, concat({sizesOf(x, 0, 1), toVariable({groups}, x), sizesOf(x, 1, 2) / groups, positions}, 0));
}

nn::Normalized normalized(const SDVariable& x, const SDVariable& scale, const SDVariable& bias, const Axes& axes,
                          double epsilon) {
  const Variables results = applyAll(kStandardize, withAxes(widened(x), axes), {{"epsilon", epsilon}});
  return {affine(results[0], scale, bias, x), results[1], results[2]};
}

SDVariable lpNormBy(const SDVariable& x, double p, const std::function<SDVariable(const SDVariable&)>& totalOf) {
  if (!std::isfinite(p) || p <= 0) fail("the p of a norm must be positive and finite, but is {}", p);
  if (p == 1) return totalOf(abs(x));
  const SDVariable total = totalOf(p == 2 ? square(x) : pow(abs(x), p));
  return where(total == 0, 0, p == 2 ? sqrt(total) : pow(total, 1 / p));
}

SDVariable nn::layerNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias, const Axes& axes,
                         double epsilon) {
  return normalized(x, scale, bias, axes, epsilon).output;
}

SDVariable nn::rmsNorm(const SDVariable& x, const SDVariable& scale, const Axes& axes, double epsilon) {
  const SDVariable wide = widened(x);
  return affine(wide * rsqrt(mean(square(wide), axes, KeepDims::yes) + epsilon), scale, {}, x);
}

SDVariable nn::groupNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias, int64_t groups,
                         double epsilon) {
  return reshape(normalizedGroups(inGroups(x, groups), scale, bias, epsilon), shape(x));
}

SDVariable nn::instanceNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias, double epsilon) {
  return reshape(normalizedGroups(permute(inGroups(x, 1), {0, 2, 1, 3}), scale, bias, epsilon), shape(x));
}

SDVariable nn::lpNormalize(const SDVariable& x, double p, const Axes& axes) {
  // The result is the same at any scale. At this one, the powers neither overflow nor vanish.
  const SDVariable peak = applyOp(kStopGradient, {max(abs(widened(x)), axes, KeepDims::yes)});
  const SDVariable unit = widened(x) / where(isFinite(peak) & (peak > 0), peak, 1);
  const SDVariable norm = lpNormBy(unit, p, [&](const SDVariable& terms) { return sum(terms, axes, KeepDims::yes); });
  return castTo(unit * where(norm == 0, 0, 1 / norm), x.dataType());
}

SDVariable nn::batchNorm(const SDVariable& x, const SDVariable& scale, const SDVariable& bias, const SDVariable& mean,
                         const SDVariable& variance, const BatchNormConfig& config) {
  return applyOp(kBatchNorm, {x, scale, bias, mean, variance},
                 {{"epsilon", config.epsilon}, {"momentum", config.momentum}, {"axis", config.axis}});
}

nn::Normalized nn::batchNormTraining(const SDVariable& x, const SDVariable& scale, const SDVariable& bias,
                                     const BatchNormConfig& config) {
  const Sizes axes = axesBut(x, config.axis);
  const Normalized batch =
      normalized(x, alongAxis(scale, x, config.axis), alongAxis(bias, x, config.axis), axes, config.epsilon);
  const auto asVector = [&](const SDVariable& statistic) { return castTo(squeeze(statistic, axes), x.dataType()); };
  return {batch.output, asVector(batch.mean), asVector(batch.variance)};
}

void registerNorms(OpRegistry& registry) { registry.add({&kStandardize, &kBatchNorm, &kTrainingBatchNorm}); }

}  // namespace dodiff
