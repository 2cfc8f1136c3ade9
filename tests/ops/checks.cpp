#include "tests/ops/checks.h"

#include <algorithm>
#include <cmath>

#include "graph/convert.h"
#include "graph/fail.h"
#include "graph/walk.h"
#include "tests/ops/trial.h"

namespace dodiff::test {
namespace {

using Tensors = std::vector<Tensor>;
using ToleranceRule = std::function<Tolerance(const Tensor& expected)>;

void during(const std::string& step, const std::function<void()>& action) {
  withContext([&] { return step; }, action);
}

void compare(const Tensors& actual, const Tensors& expected, const ToleranceRule& tolerance) {
  if (actual.size() != expected.size()) fail("got {} results, not {}", actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string problem = difference(actual[i], expected[i], tolerance(expected[i]));
    if (!problem.empty()) fail("result {}: {}", i, problem);
  }
}

Tolerance forEachElement(const Tensor& expected) { return toleranceOf(expected.dataType()); }
Tolerance exactly(const Tensor& /*expected*/) { return {}; }

/// The root of the mean square of the finite elements.
double typicalMagnitude(const Tensor& tensor) {
  const Tensor wide = tensor.castTo(DType::f64);
  const double* values = wide.values<double>().data();
  double squares = 0;
  for (int64_t i = 0, count = wide.size(); i < count; ++i)
    squares += std::isfinite(values[i]) ? values[i] * values[i] : 0;
  return std::sqrt(squares / static_cast<double>(std::max<int64_t>(wide.size(), 1)));
}

/// For two ways to compute the same from these arguments. An element may be what is left after terms as large as its
/// neighbours cancel, and the roundings of the terms that are summed into it add up like a random walk.
ToleranceRule upToRounding(const Tensors& arguments) {
  double terms = 1;
  Tolerance coarsest;
  for (const Tensor& argument : arguments) {
    terms = std::max(terms, static_cast<double>(argument.size()));
    coarsest = std::ranges::max(coarsest, toleranceOf(argument.dataType()), {}, &Tolerance::relative);
  }
  return [=](const Tensor& expected) {
    Tolerance tolerance = std::ranges::max(coarsest, toleranceOf(expected.dataType()), {}, &Tolerance::relative);
    tolerance.absolute *= std::sqrt(std::max(1.0, terms / static_cast<double>(std::max<int64_t>(expected.size(), 1))));
    tolerance.absolute += tolerance.relative * typicalMagnitude(expected);
    return tolerance;
  };
}

bool agree(const std::vector<Dim>& inferred, const Sizes& actual, const SizeValues& sizes) {
  return std::ranges::equal(
      inferred, actual, [&](const Dim& dim, int64_t number) { return valueOf(dim, sizes).value_or(number) == number; });
}

void expectInferenceHolds(const Value& inferred, const Tensor& actual, const SizeValues& sizes) {
  if (inferred.type.dtype != actual.dataType() ||
      (inferred.type.shape && !agree(*inferred.type.shape, actual.shape(), sizes))) {
    fail("it was inferred to be {}, but is {}", inferred.type, Type::of(actual));
  }
  if (!inferred.elements.empty() && !agree(inferred.elements, toVector<int64_t>(actual), sizes)) {
    fail("it was inferred to hold {}, but is {}", toString(inferred.elements), actual.toString());
  }
  if (inferred.constant) compare({*inferred.constant}, {actual}, exactly);
}

/// Checks every value that the outputs depend on.
void expectInferenceHolds(Function function, const SizeValues& sizes) {
  Graph& graph = function.graph();
  const std::vector<bool> reached = reachedNodes(graph, graph.idsOf(function.outputs));
  ValueIds ids;
  for (ValueId id = 0; id < graph.valueCount(); ++id) {
    if (reached[graph.value(id).producer]) ids.push_back(id);
  }
  function.outputs = graph.handles(ids);
  const Tensors values = function.evaluate();
  for (size_t i = 0; i < ids.size(); ++i) {
    during(graph.describe(graph.producer(ids[i])),
           [&] { expectInferenceHolds(graph.value(ids[i]), values[i], sizes); });
  }
}

void expectError(const std::string& text, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(text) != std::string_view::npos) return;
    fail("the message {:?} lacks {:?}", std::string_view(error.what()), text);
  }
  fail("nothing was thrown");
}

}  // namespace

void checkKnownValues(const Case& row) {
  const Trial trial(row, smallInputs(row));
  if (!row.values.empty()) compare(trial.function().evaluate(), row.values, forEachElement);
}

void checkFloatTypes(const Case& row) {
  if (floatTypesOf(row).size() == 1) return;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    during(fmt::format("in {}", dtype), [&] {
      const Tensors values = retyped(row, smallInputs(row), dtype);
      const Tensors actual = Trial(row, values).function().evaluate();
      Tensors expected = Trial(row, retyped(row, values, DType::f64)).function().evaluate();
      for (size_t i = 0; i < expected.size(); ++i) {
        if (expected[i].dataType() == DType::f64 && actual.at(i).dataType() == dtype)
          expected[i] = expected[i].castTo(dtype);
      }
      compare(actual, expected, upToRounding(values));
    });
  }
}

void checkSymbolicSizes(const Case& row) {
  const Tensors values = smallInputs(row);
  const Tensors expected = Trial(row, values).function().evaluate();
  for (const Declaration declaration : {Declaration::nameForEachAxis, Declaration::nameForEachSize}) {
    during(declaration == Declaration::nameForEachAxis ? "with a name for each axis" : "with a name for each size",
           [&] {
             const Trial trial(row, values, declaration);
             const Function function = trial.function();
             expectInferenceHolds(function, trial.sizeValues());
             during("op by op", [&] { compare(function.evaluate(), expected, upToRounding(values)); });
           });
  }
}

void checkFailure(const Case& row) {
  const Tensors values = smallInputs(row);
  if (row.outcome == Case::Outcome::failsToBuild) {
    expectError(row.message, [&] { Trial(row, values).function(); });
  } else {
    const Trial trial(row, values);
    during("op by op", [&] { expectError(row.message, [&] { trial.function().evaluate(); }); });
  }
  during("with named sizes", [&] {
    expectError("", [&] {
      const Trial trial(row, values, Declaration::nameForEachAxis);
      trial.function().evaluate();
    });
  });
}

}  // namespace dodiff::test
