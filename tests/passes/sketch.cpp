#include "tests/passes/sketch.h"

#include <algorithm>
#include <deque>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/evaluate.h"
#include "ops/support/known_ops.h"
#include "tests/support/matchers.h"

namespace dodiff::test {

SDVariable Sketch::input(const Tensor& value, const std::optional<Shape>& shape) {
  arguments_.push_back(value);
  return graph_->handle(graph_->addPlaceholder({value.dataType(), shape.value_or(toShape(value.shape()))}));
}

SDVariable Sketch::random(const Sizes& sizes) { return input(randomTensor(DType::f32, sizes, arguments_.size())); }

SDVariable Sketch::constant(const Tensor& value) { return graph_->handle(graph_->addConstant(value)); }

SDVariable Sketch::variable(const Tensor& value) {
  return graph_->handle(graph_->addVariable(std::make_shared<StoredVariable>(value)));
}

Graph Sketch::graph(const Variables& outputs) const {
  return extract(*graph_, graph_->inputs(), graph_->idsOf(outputs));
}

Tensor Sketch::valueOf(const SDVariable& output) const { return evaluate(graph({output}), arguments_)[0]; }

Graph Sketch::after(const Pass& pass, const Variables& outputs) const {
  Graph result = graph(outputs);
  const std::vector<Tensor> expected = evaluate(result, arguments_);
  pass(result);
  REQUIRE(result.inputs().size() == arguments_.size());
  const std::vector<Tensor> actual = evaluate(result, arguments_);
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) CHECK_THAT(actual[i], CloseTo(expected[i]));
  return result;
}

SDVariable withoutRule(const SDVariable& x, const std::string& name) {
  static std::deque<OpDef> ops;
  OpDef& op = ops.emplace_back(kNeg);
  op.name = name;
  op.doDiff = nullptr;
  return applyOp(op, {x});
}

std::string opsOf(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes()) {
    if (node.isLeaf()) continue;
    text += (text.empty() ? "" : " ") + node.op->name;
    for (const Region& region : node.regions) text += '{' + opsOf(*region) + '}';
  }
  return text;
}

size_t countOf(const Graph& graph, const std::string& op) {
  return std::ranges::count_if(graph.nodes(), [&](const Node& node) { return node.op->name == op; });
}

}  // namespace dodiff::test
