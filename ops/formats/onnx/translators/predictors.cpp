// The linear models and support vector machines of the domain ai.onnx.ml. Where the standard is vague, as it is for two
// classes, they compute what ONNX Runtime does.

#include <numbers>

#include <dodiff/activations.h>
#include <dodiff/control_flow.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/formats/onnx/translators/features.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff::onnx_ops {
namespace {

enum class PostTransform : uint8_t { none, logistic, softmax, softmaxOfNonzero, probit };

PostTransform postTransformOf(const ForeignNode& n) {
  using enum PostTransform;
  return n.choice<PostTransform>("post_transform", {{"NONE", none},
                                                    {"LOGISTIC", logistic},
                                                    {"SOFTMAX", softmax},
                                                    {"SOFTMAX_ZERO", softmaxOfNonzero},
                                                    {"PROBIT", probit}});
}

/// With Winitzki's approximation of `erfinv`, which both ONNX's reference and ONNX Runtime use.
SDVariable probit(const SDVariable& p) {
  constexpr double kShape = 0.147;
  const SDVariable logarithm = log(4 * p * (1 - p));
  const SDVariable term = logarithm / 2 + 2 / (std::numbers::pi * kShape);
  return sign(p - 0.5) * sqrt(2 * (sqrt(square(term) - logarithm / kShape) - term));
}

SDVariable softmaxOfNonzero(const SDVariable& scores) {
  constexpr double kLeastScore = 1e-7;
  const SDVariable powers = where(abs(scores) > kLeastScore, exp(scores - max(scores, {1}, KeepDims::yes)), 0);
  return powers / sum(powers, {1}, KeepDims::yes);
}

/// A lone score for each example is changed only by the probit.
SDVariable postTransformed(const ForeignNode& n, const SDVariable& scores) {
  const PostTransform transform = postTransformOf(n);
  if (transform == PostTransform::probit) return probit(scores);
  if (transform == PostTransform::none || scores.getShape().back() == 1) return scores;
  if (transform == PostTransform::logistic) return nn::sigmoid(scores);
  return transform == PostTransform::softmax ? nn::softmax(scores) : softmaxOfNonzero(scores);
}

/// The scores of two classes, from that of the second.
SDVariable withComplement(const SDVariable& scores) { return concat({1 - scores, scores}, 1); }

SDVariable weightsIn(const ForeignNode& n, std::string_view name, std::optional<int64_t> rows = std::nullopt) {
  return storedAttribute(n, name, VariableType::variable, rows);
}

/// 0 if the attribute is missing.
int64_t floatCount(const ForeignNode& n, std::string_view name) {
  return n.has(name) ? std::ssize(n.attr<std::vector<double>>(name)) : 0;
}

SDVariable plusIntercepts(const ForeignNode& n, const SDVariable& scores, std::string_view name) {
  const SDVariable intercepts = weightsIn(n, name);
  expectShape(name, intercepts, {scores.getShape().back()}, "one number for each score");
  return scores + intercepts;
}

SDVariable linearScores(const ForeignNode& n, int64_t count, std::string_view intercepts) {
  const SDVariable scores = mmul(examplesOf(n[0]), matrixTranspose(weightsIn(n, "coefficients", count)));
  return floatCount(n, intercepts) > 0 ? plusIntercepts(n, scores, intercepts) : scores;
}

const Sizes& classLabels(const ForeignNode& n) {
  refuseStrings(n, {"classlabels_strings"});
  return n.attr<Sizes>("classlabels_ints");
}

SDVariable labelsAt(const Sizes& labels, const SDVariable& places) {
  return gather(constantBeside(places, toTensor(labels)), places);
}

SDVariable linearRegressor(const ForeignNode& n) {
  return postTransformed(n, linearScores(n, n.integer("targets", 1), "intercepts"));
}

Variables linearClassifier(const ForeignNode& n) {
  const Sizes& labels = classLabels(n);
  const int64_t count = floatCount(n, "intercepts") > 0 ? floatCount(n, "intercepts") : std::ssize(labels);
  const SDVariable scores = linearScores(n, count, "intercepts");
  const SDVariable results = postTransformed(n, scores);
  if (count > 1) {
    if (std::ssize(labels) != count) fail("it has {} scores, but {} labels", count, labels.size());
    return {labelsAt(labels, argmax(scores, 1)), results};
  }
  const SDVariable isPositive = castTo(squeeze(scores, {1}) > 0, DType::i64);
  if (labels.size() != 2) return {isPositive, results};
  return {labelsAt(labels, isPositive), withComplement(results)};
}

enum class SvmKernel : uint8_t { linear, polynomial, radial, sigmoid };

/// [examples, support vectors]
SDVariable kernelValues(const ForeignNode& n, int64_t vectorCount) {
  using enum SvmKernel;
  const auto kernel = n.choice<SvmKernel>(
      "kernel_type", {{"LINEAR", linear}, {"POLY", polynomial}, {"RBF", radial}, {"SIGMOID", sigmoid}});
  const auto parameters = n.has("kernel_params") ? n.attr<std::vector<double>>("kernel_params") : std::vector(3, 0.0);
  if (parameters.size() != 3) fail("it needs 3 kernel_params, but has {}", parameters.size());
  const double gamma = parameters[0];
  const SDVariable x = examplesOf(n[0]);
  const SDVariable vectors = weightsIn(n, "support_vectors", vectorCount);
  expectShape("its input", x, {Dim::unknown(), vectors.getShape()[1]}, "as wide as the support vectors");
  if (kernel == radial) return exp(-gamma * squaredNorm(expandDims(x, {1}) - vectors, {2}));
  const SDVariable products = mmul(x, matrixTranspose(vectors));
  if (kernel == linear) return products;
  const SDVariable affine = gamma * products + parameters[1];
  return kernel == polynomial ? pow(affine, parameters[2]) : tanh(affine);
}

SDVariable svmRegressor(const ForeignNode& n) {
  if (postTransformOf(n) != PostTransform::none) fail("its post_transform is not supported");
  const int64_t vectorCount = n.integer("n_supports", 0);
  if (vectorCount == 0) {
    n.ignore("kernel_type");
    n.ignore("kernel_params");
  }
  const SDVariable features = vectorCount == 0 ? examplesOf(n[0]) : kernelValues(n, vectorCount);
  const SDVariable scores = plusIntercepts(n, mmul(features, matrixTranspose(weightsIn(n, "coefficients", 1))), "rho");
  return n.flag("one_class") ? where(scores > 0, scalarLike(scores, 1), -1) : scores;
}

/// The pairs of classes of a one-vs-one classifier, in its order.
struct ClassPairs {
  explicit ClassPairs(int64_t classes) : classes(classes) {
    for (int64_t i = 0; i < classes; ++i) {
      first.insert(first.end(), classes - 1 - i, i);
      second = joined(std::move(second), axisRange(i + 1, classes));
    }
  }

  int64_t classes;
  Sizes first;
  Sizes second;
};

/// Each support vector has a coefficient for each class but its own. A pair adds up the terms of its two classes.
SDVariable pairScores(const ForeignNode& n, const ClassPairs& pairs) {
  const auto& counts = n.attr<Sizes>("vectors_per_class");
  if (std::ssize(counts) != pairs.classes) fail("it needs vectors_per_class for each of {} classes", pairs.classes);
  const int64_t others = pairs.classes - 1;
  const SDVariable coefficients = weightsIn(n, "coefficients", others);
  const Variables values = splitV(kernelValues(n, coefficients.getShape()[1].number()), counts, 1);
  const Variables factors = splitV(matrixTranspose(coefficients), counts, 0);
  Variables parts;
  for (size_t i = 0; i < counts.size(); ++i) parts.push_back(mmul(values[i], factors[i]));
  const SDVariable terms = concat(parts, 1);
  const SDVariable first = n.constant(toTensor(pairs.first));
  const SDVariable second = n.constant(toTensor(pairs.second));
  return plusIntercepts(n, gather(terms, first * others + second - 1, 1) + gather(terms, second * others + first, 1),
                        "rho");
}

/// The place of the class that wins the most pairs.
SDVariable majorityOf(const SDVariable& scores, const ClassPairs& pairs) {
  const SDVariable winners =
      where(scores > 0, constantBeside(scores, toTensor(pairs.first)), constantBeside(scores, toTensor(pairs.second)));
  const SDVariable none = fill(joinSizes({sizeAt(scores, 0), pairs.classes}), DType::i64, 0);
  return argmax(scatterElements(none, winners, onesLike(winners), 1, ScatterMode::add), 1);
}

/// Platt scaling. Element [i, j] for an example is the probability that class i wins against j, and 0 for i = j.
SDVariable pairProbabilities(const ForeignNode& n, const SDVariable& scores, const ClassPairs& pairs) {
  constexpr double kLeast = 1e-7;
  const SDVariable slopes = weightsIn(n, "prob_a");
  expectShape("prob_a", slopes, {std::ssize(pairs.first)}, "one number for each pair of classes");
  const SDVariable wins = clipByValue(nn::sigmoid(-plusIntercepts(n, scores * slopes, "prob_b")), kLeast, 1 - kLeast);
  const SDVariable first = n.constant(toTensor(pairs.first));
  const SDVariable second = n.constant(toTensor(pairs.second));
  const SDVariable places = concat({first * pairs.classes + second, second * pairs.classes + first}, 0);
  const SDVariable zeros = fill(joinSizes({sizeAt(scores, 0), pairs.classes * pairs.classes}), DType::f32, 0);
  return reshape(scatter(zeros, places, concat({wins, 1 - wins}, 1), 1), {-1, pairs.classes, pairs.classes});
}

/// Pairwise coupling, by the second method of Wu, Lin and Weng: coordinate descent on pᵀQp. It stops as early as LIBSVM
/// does, since the exact minimum differs from that in the third digit.
SDVariable coupled(const SDVariable& wins, int64_t classes) {
  constexpr int64_t kMostSweeps = 100;
  const double tolerance = 0.005 / static_cast<double>(classes);
  const SDVariable units = eye(sizeAt(wins, 1), classes);
  const SDVariable diagonal = squaredNorm(wins, {1});
  const SDVariable q = units * expandDims(diagonal, {1}) - wins * matrixTranspose(wins);
  const auto residual = [&](const SDVariable& p) {
    const SDVariable product = sum(q * expandDims(p, {1}), {2});
    return sum(p * product, {1}, KeepDims::yes) - product;
  };
  const auto isUnsettled = [&](const SDVariable& p) { return normMax(residual(p), {1}, KeepDims::yes) >= tolerance; };
  const ScanBody descend = [&](const Variables& p, const Variables& unit) {
    const SDVariable change = unit[0] * residual(p[0]) / diagonal;
    return ScanResult{.states = {(p[0] + change) / (1 + sum(change, {1}, KeepDims::yes))}};
  };
  return whileLoop(
      {onesLike(diagonal) / classes, toVariable(0, wins, DType::i64)},
      [&](const Variables& state) { return any(isUnsettled(state[0])) & (state[1] < kMostSweeps); },
      [&](const Variables& state) {
        const SDVariable swept = scan({state[0]}, {units}, descend).states[0];
        return Variables{where(isUnsettled(state[0]), swept, state[0]), state[1] + 1};
      })[0];
}

Variables svmClassifier(const ForeignNode& n) {
  const Sizes& labels = classLabels(n);
  const int64_t classes = std::ssize(labels);
  if (floatCount(n, "rho") != classes * (classes - 1) / 2) fail("it needs a rho for each pair of {} classes", classes);
  const ClassPairs pairs(classes);
  const SDVariable scores = pairScores(n, pairs);
  const SDVariable winners = labelsAt(labels, majorityOf(scores, pairs));
  if (floatCount(n, "prob_a") + floatCount(n, "prob_b") > 0)
    return {winners, postTransformed(n, coupled(pairProbabilities(n, scores, pairs), classes))};
  if (classes > 2) return {winners, postTransformed(n, scores)};
  if (postTransformOf(n) == PostTransform::none) return {winners, concat({-scores, scores}, 1)};
  return {winners, withComplement(postTransformed(n, scores))};
}

}  // namespace

void addPredictors(Translators& table) {
  table.add("ai.onnx.ml.LinearClassifier", "mmul", linearClassifier);
  table.add("ai.onnx.ml.LinearRegressor", "mmul", linearRegressor);
  table.add("ai.onnx.ml.SVMClassifier", "", svmClassifier);
  table.add("ai.onnx.ml.SVMRegressor", "", svmRegressor);
  // It would make a map from labels to scores of each row. The rows stay as they are, in the order of the labels.
  table.add("ai.onnx.ml.ZipMap", "identity", identity);
}

}  // namespace dodiff::onnx_ops
