#include <algorithm>
#include <cmath>

#include <dodiff/grad.h>
#include <dodiff/logic.h>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/tensor/random.h"
#include "passes/specialize/specialize.h"
#include "tests/ops/formats/onnx/suite.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

DType wide(DType dtype) { return isFloat(dtype) ? DType::f64 : dtype; }

/// The same graph in f64, with the same ids.
std::shared_ptr<Graph> inF64(const Graph& graph) {
  auto result = std::make_shared<Graph>();
  for (const Node& node : graph.nodes()) {
    const Value& value = graph.value(node.outputs[0]);
    if (node.is(kPlaceholder)) {
      result->addParameter({.type = {wide(value.type.dtype), value.type.shape}});
    } else if (node.is(kVariable)) {
      result->addVariable(std::make_shared<StoredVariable>(value.variable->value().castTo(DType::f64)));
    } else if (node.is(kConstant)) {
      result->addConstant(value.constant->castTo(wide(value.type.dtype)));
    } else {
      Attributes attributes = node.attributes;
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* dtype = std::get_if<DType>(&attribute)) attributes.set(name, wide(*dtype));
      }
      std::vector<Region> regions;
      for (const Region& region : node.regions) regions.push_back(inF64(*region));
      result->add(*node.op, node.inputs, attributes, regions);
    }
  }
  result->setOutputs(graph.outputs());
  return result;
}

/// The suite's inputs are often round numbers, which tie or lie on kinks. This moves them off, and not out of (0, 1).
/// A few are so large that they would swallow a step.
Tensor jittered(Tensor tensor) {
  const RandomStream stream(tensor.size());
  for (uint64_t i = 0; double& x : tensor.mutableValues<double>()) {
    if (std::isfinite(x) && std::abs(x) > 1e6) x = 0;
    x += 0.03 * stream.uniform(i++) * (x < 0.5 ? 1 : -1);
  }
  return tensor;
}

/// Among a million windows of a pooling, the usual step crosses some kink. A much shorter one rounds more.
GradientCheck checkWithEitherStep(const SDVariable& y, const Variables& wrt, const TensorMap& feeds) {
  const GradientCheck usual = checkGradients(y, wrt, feeds, {.directions = 1});
  return usual ? usual : checkGradients(y, wrt, feeds, {.directions = 1, .step = 1e-9, .tolerance = 1e-5});
}

/// Returns whether the case has anything to differentiate.
bool checkCase(const SuiteCase& suiteCase) {
  const Variables outputs = suiteCase.model.outputs();
  const Graph& original = Graph::of(outputs.at(0));
  const auto isSmooth = [&](ValueId value) { return isFloat(original.type(value).dtype); };
  if (std::ranges::none_of(original.outputs(), isSmooth)) return false;
  // Bits are no numbers, and have no f64 form.
  if (std::ranges::any_of(original.nodes(), [](const Node& node) { return node.op->name == "bit_cast"; })) return false;

  const std::shared_ptr<Graph> graph = inF64(original);
  const std::vector<bool> decides = decidesShapes(*graph);
  TensorMap feeds;
  Variables wrt;
  for (ValueId id = 0; id < graph->valueCount(); ++id) {
    const bool isFed = graph->producer(id).is(kPlaceholder);
    const bool varies = (isFed || graph->value(id).variable) && isSmooth(id) && !decides[id];
    if (varies) wrt.push_back(graph->handle(id));
    if (!isFed) continue;
    const Tensor feed = suiteCase.feeds.at(original.name(id)).castTo(graph->type(id).dtype);
    feeds[graph->name(id)] = varies ? jittered(feed) : feed;
  }
  for (const ValueId output : original.outputs()) {
    if (wrt.empty() || !isSmooth(output)) continue;
    const SDVariable y = graph->handle(output);
    for (const std::string& line : checkWithEitherStep(where(isFinite(y), y, 0), wrt, feeds).mismatches) {
      FAIL_CHECK(original.name(output) << ": " << line);
    }
  }
  return !wrt.empty();
}

}  // namespace

TEST_CASE("every floating-point case of ONNX's suite that runs agrees with finite differences", "[onnx-suite]") {
  int checked = 0;
  for (const std::string& name : suiteCaseNames()) {
    INFO(name);
    std::optional<SuiteCase> suiteCase;
    try {
      suiteCase.emplace(name);
    } catch (const Error&) {
      continue;  // The test of the values accounts for these.
    }
    CHECK_NOTHROW(checked += checkCase(*suiteCase) ? 1 : 0);
  }
  CHECK(checked > 1100);
}
