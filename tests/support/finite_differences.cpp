#include "tests/support/finite_differences.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"
#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

/// A step near the cube root of the rounding error, which makes that and the error of the formula about equal.
struct Precision {
  double step;
  double tolerance;
};

Precision precisionOf(const Function& function) {
  const Graph& graph = function.graph();
  for (ValueId id = 0; id < graph.valueCount(); ++id) {
    if (graph.type(id).dtype == DType::f32) return {5e-3, 1e-3};
  }
  return {1e-5, 1e-7};
}

double dot(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) fail("a small move has changed a result's shape");
  const std::vector<double> left = toVector<double>(a);
  return std::inner_product(left.begin(), left.end(), toVector<double>(b).begin(), 0.0);
}

/// The sum of the floating-point results, weighted by `incoming`, after one input has moved along a direction.
double lossAfterMove(Function function, std::span<const Tensor> incoming, size_t input, const Tensor& direction,
                     double distance) {
  Tensor& argument = function.arguments[input];
  std::vector<double> moved = toVector<double>(argument);
  for (size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction.values<double>()[i];
  argument = tensorOf(argument.dataType(), argument.shape(), moved);

  double loss = 0;
  for (size_t next = 0; const Tensor& result : function.evaluate()) {
    if (isFloat(result.dataType())) loss += dot(result, incoming[next++]);
  }
  return loss;
}

Tensor directionFor(const Function& function, size_t input) {
  return randomTensor(DType::f64, function.arguments[input].shape(), 2000 + input);
}

bool givesNarrowFloats(const Graph& graph, const Node& node) {
  return std::ranges::any_of(
      node.outputs, [&](ValueId id) { return isFloat(graph.type(id).dtype) && graph.type(id).dtype != DType::f64; });
}

/// Whether two neighbours within a run of `count` values are equal but for rounding. Each value has `parts` numbers.
bool repeatsValue(const Tensor& sorted, int64_t count, int64_t parts) {
  // A double eigenvalue splits by the root of the rounding error.
  constexpr double kLeastGap = 1e-6;
  const std::vector<double> numbers = toVector<double>(sorted);
  const auto isClose = [](double a, double b) { return std::fabs(a - b) < kLeastGap * (1 + std::fabs(a)); };
  for (int64_t i = 0; i < sorted.size(); i += parts) {
    const double* value = &numbers[i];
    if (i / parts % count > 0 && std::equal(value, value + parts, value - parts, isClose)) return true;
  }
  return false;
}

bool hasZeroPivot(const Tensor& triangular) { return std::ranges::count(diagonalsOf(triangular), 0.0) > 0; }

/// The vectors of equal eigenvalues or singular values have no derivative, nor have the factors of a singular matrix.
bool meetsDegenerateMatrix(const Function& function) {
  bool meets = false;
  function.evaluate([&](const Node& node, std::span<const Tensor> operands) {
    std::vector<Tensor> results = evaluateNode(function.graph(), node, operands, evaluateRegion);
    if (node.op->name == "eig") meets = meets || repeatsValue(results[0], operands[0].shape().back(), 2);
    if (node.op->name == "svd") meets = meets || repeatsValue(results[1], results[1].shape().back(), 1);
    if (node.op->name == "lu") meets = meets || hasZeroPivot(results[0]);
    if (node.op->name == "qr") meets = meets || hasZeroPivot(results[1]);
    return results;
  });
  return meets;
}

}  // namespace

bool allFinite(const Tensor& tensor) {
  return std::ranges::all_of(toVector<double>(tensor), [](double x) { return std::isfinite(x); });
}

std::vector<double> diagonalsOf(const Tensor& matrices) {
  const int64_t rows = matrices.shape().end()[-2];
  const int64_t columns = matrices.shape().back();
  std::vector<double> diagonals;
  for (int64_t i = 0; const double element : toVector<double>(matrices)) {
    if (i / columns % rows == i % columns) diagonals.push_back(element);
    ++i;
  }
  return diagonals;
}

bool isSmoothInF64(const Function& function, const Function& gradient) try {
  if (anyNode(function.graph(), givesNarrowFloats) || !std::ranges::all_of(gradient.evaluate(), allFinite))
    return false;
  if (meetsDegenerateMatrix(function)) return false;
  const auto [step, tolerance] = precisionOf(function);
  const std::span<const Tensor> incoming = std::span(gradient.arguments).subspan(function.arguments.size());
  for (size_t input = 0; input < function.inputs.size(); ++input) {
    if (!isFloat(function.arguments[input].dataType())) continue;
    const Tensor direction = directionFor(function, input);
    const auto at = [&](int steps) { return lossAfterMove(function, incoming, input, direction, steps * step); };
    const std::array losses = {at(-2), at(-1), at(0), at(1), at(2)};
    // Differences of the third and the fourth order, which a parabola does not have.
    const double third = losses[4] - (2 * losses[3]) + (2 * losses[1]) - losses[0];
    const double fourth = losses[4] - (4 * losses[3]) + (6 * losses[2]) - (4 * losses[1]) + losses[0];
    const double rounding = 1e-15 * std::fabs(losses[2]);
    if (!(std::fabs(third) + std::fabs(fourth) + rounding < tolerance * step / 2)) return false;
  }
  return true;
} catch (const Error&) {
  return false;
}

std::string finiteDifferenceMismatch(const Function& function, const Function& gradient) {
  const auto [step, tolerance] = precisionOf(function);
  const std::span<const Tensor> incoming = std::span(gradient.arguments).subspan(function.arguments.size());
  const std::vector<Tensor> slopes = gradient.evaluate();
  for (size_t input = 0, next = 0; input < function.inputs.size(); ++input) {
    const Tensor& argument = function.arguments[input];
    if (!isFloat(argument.dataType())) continue;
    const Tensor& slope = slopes.at(next++);
    const std::string name = function.inputs[input].name();
    if (Type::of(slope) != Type::of(argument)) {
      return fmt::format("{:?} is {}, but its gradient is {}", name, Type::of(argument), Type::of(slope));
    }
    const Tensor direction = directionFor(function, input);
    const auto lossAt = [&](double distance) { return lossAfterMove(function, incoming, input, direction, distance); };
    const double measured = (lossAt(step) - lossAt(-step)) / (2 * step);
    const double predicted = dot(slope, direction);
    if (std::isfinite(predicted) && std::fabs(predicted - measured) <= tolerance * (1 + std::sqrt(dot(slope, slope))))
      continue;
    return fmt::format("along a direction in {:?}, the gradient gives the slope {} and finite differences give {}",
                       name, predicted, measured);
  }
  return "";
}

}  // namespace dodiff::test
