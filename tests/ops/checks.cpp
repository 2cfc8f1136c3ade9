#include "tests/ops/checks.h"

#include <algorithm>
#include <cmath>

#include "graph/gradient_flow.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/dispatch.h"
#include "graph/walk.h"
#include "tests/ops/trial.h"
#include "tests/support/files.h"
#include "tests/support/finite_differences.h"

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

void expectBothSidesGive(const Trial& trial, const Function& function, const Tensors& expected,
                         const ToleranceRule& tolerance) {
  during("on oneDNN", [&] { compare(trial.runOptimized(function, Kernels::oneDnn), expected, tolerance); });
  during("on our kernels", [&] { compare(trial.runOptimized(function, Kernels::own), expected, tolerance); });
}

void expectAllRunsGive(const Trial& trial, const Function& function, const Tensors& expected) {
  during("op by op", [&] { compare(function.evaluate(), expected, forEachElement); });
  expectBothSidesGive(trial, function, expected, forEachElement);
}

Tensors onesFor(const Function& function) {
  Tensors ones = randomIncoming(function);
  for (Tensor& tensor : ones) tensor = Tensor::ones(tensor.dataType(), tensor.shape());
  return ones;
}

void expectOptimizedAgrees(const Trial& trial, const Function& function) {
  expectBothSidesGive(trial, function, function.evaluate(), upToRounding(function.arguments));
}

void expectOptimizedAgrees(const Case& row, const Tensors& values) {
  const Trial trial(row, values);
  expectOptimizedAgrees(trial, trial.withGradients());
  // Without gradients and with stored weights, plans fuse and pack in other ways.
  const Trial inference(row, values, Declaration::weights);
  during("with weights", [&] { expectOptimizedAgrees(inference, inference.function()); });
}

/// Calls `visit(function, gradient)` for the row's first and second derivatives in f64, where finite differences apply.
void forEachOrder(const Case& row, const std::function<void(const Function&, const Function&)>& visit) {
  if (!row.isSmooth) return;
  const Trial trial(row, retyped(row, smallInputs(row), row.takesOtherFloats ? DType::f64 : DType::f32));
  Function function = trial.function();
  const auto isMeasurable = [](const Tensor& tensor) { return allFinite(tensor) && !isHalf(tensor.dataType()); };
  if (!std::ranges::all_of(function.arguments, isMeasurable) || !std::ranges::all_of(function.evaluate(), isMeasurable))
    return;
  for (int order = 1; order <= 2 && isDifferentiable(function); ++order) {
    during(fmt::format("order {}", order), [&] {
      const Function gradient = gradientOf(function, randomIncoming(function));
      visit(function, gradient);
      function = gradient;
    });
  }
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

/// The function of `model` whose inputs and outputs have the same names.
Function counterpart(Function function, const SameDiff& model) {
  for (SDVariable& input : function.inputs) input = model.getVariable(input.name());
  for (SDVariable& output : function.outputs) output = model.getVariable(output.name());
  return function;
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

void collectOps(const Graph& graph, const ValueIds& outputs, std::set<std::string>& names) {
  const std::vector<bool> reached = reachedNodes(graph, outputs);
  for (NodeId id = 0; id < reached.size(); ++id) {
    if (!reached[id]) continue;
    names.insert(graph.node(id).op->name);
    for (const Region& region : graph.node(id).regions) collectOps(*region, region->outputs(), names);
  }
}

}  // namespace

void checkKnownValues(const Case& row) {
  const Trial trial(row, smallInputs(row));
  if (!row.values.empty()) expectAllRunsGive(trial, trial.function(), row.values);
  if (row.gradients.empty()) return;
  const Function gradient =
      gradientOf(trial.function(), row.incoming.empty() ? onesFor(trial.function()) : row.incoming);
  during("gradients", [&] { expectAllRunsGive(trial, gradient, row.gradients); });
}

void checkFloatTypes(const Case& row) {
  if (floatTypesOf(row).size() == 1) return;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    during(fmt::format("in {}", dtype), [&] {
      const Tensors values = retyped(row, smallInputs(row), dtype);
      const Tensors actual = Trial(row, values).withGradients().evaluate();
      Tensors expected = Trial(row, retyped(row, values, DType::f64)).withGradients().evaluate();
      for (size_t i = 0; i < expected.size(); ++i) {
        if (expected[i].dataType() == DType::f64 && actual.at(i).dataType() == dtype)
          expected[i] = expected[i].castTo(dtype);
      }
      compare(actual, expected, upToRounding(values));
    });
  }
}

void checkOptimized(const Case& row) {
  for (const DType dtype : floatTypesOf(row)) {
    during(fmt::format("in {}", dtype), [&] { expectOptimizedAgrees(row, retyped(row, smallInputs(row), dtype)); });
  }
  if (const Tensors large = largeInputs(row); !large.empty()) {
    during("at large sizes", [&] { expectOptimizedAgrees(row, large); });
  }
}

void checkFiniteDifferences(const Case& row) {
  forEachOrder(row, [](const Function& function, const Function& gradient) {
    if (const std::string problem = finiteDifferenceMismatch(function, gradient); !problem.empty()) fail("{}", problem);
  });
}

void checkSymbolicSizes(const Case& row) {
  const Tensors values = smallInputs(row);
  const Tensors expected = Trial(row, values).withGradients().evaluate();
  for (const Declaration declaration : {Declaration::nameForEachAxis, Declaration::nameForEachSize}) {
    during(declaration == Declaration::nameForEachAxis ? "with a name for each axis" : "with a name for each size",
           [&] {
             const Trial trial(row, values, declaration);
             const Function function = trial.withGradients();
             expectInferenceHolds(function, trial.sizeValues());
             during("op by op", [&] { compare(function.evaluate(), expected, upToRounding(values)); });
             during("optimized", [&] { compare(trial.runOptimized(function), expected, upToRounding(values)); });
           });
  }
}

void checkSaveAndLoad(const Case& row) {
  const Trial trial(row, smallInputs(row), Declaration::nameForEachSize);
  const Function function = trial.withGradients();
  const Tensors expected = function.evaluate();
  const ScratchFolder folder;
  for (const char* file : {"row.ddg", "row.txtpb", "row.json"}) {
    during(file, [&] {
      trial.sameDiff().save(folder / file);
      compare(counterpart(function, SameDiff::load(folder / file)).evaluate(), expected, exactly);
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
    during("optimized", [&] { expectError(row.message, [&] { trial.runOptimized(trial.function()); }); });
  }
  during("with named sizes", [&] {
    expectError("", [&] {
      const Trial trial(row, values, Declaration::nameForEachAxis);
      trial.runOptimized(trial.function());
    });
  });
}

void expectAgreement(const Tensors& actual, const Tensors& expected, const Tensors& arguments) {
  compare(actual, expected, upToRounding(arguments));
}

void Coverage::add(const Case& row) {
  const Function function = Trial(row, smallInputs(row), Declaration::nameForEachAxis).withGradients();
  collectOps(function.graph(), function.graph().idsOf(function.outputs), run);
  forEachOrder(row, [&](const Function& measured, const Function& /*gradient*/) {
    for (const Node* node : differentiatedNodes(measured)) differentiated.insert(node->op->name);
  });
  if (row.gradients.empty()) return;
  const Function known = Trial(row, smallInputs(row)).function();
  const Graph& graph = known.graph();
  const ValueIds outputs = graph.idsOf(known.outputs);
  for (const ValueId value : reachedValues(graph, outputs, activeValues(graph, graph.idsOf(known.inputs), outputs))) {
    if (isInteger(graph.type(value).dtype)) differentiated.insert(graph.producer(value).op->name);
  }
}

}  // namespace dodiff::test
