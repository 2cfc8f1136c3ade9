#include "tests/support/function.h"

#include <algorithm>

#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/build.h"
#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

/// For each value, whether it changes smoothly with one of `inputs`.
std::vector<bool> varyingValues(const Graph& graph, const ValueIds& inputs) {
  std::vector<bool> varies(graph.valueCount());
  for (const ValueId input : inputs) varies[input] = isFloat(graph.type(input).dtype);
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs.size() && !node.op->traits.zeroGradient; ++i) {
      if (!varies[node.inputs[i]] || node.op->role(i) != Role::data) continue;
      for (const ValueId output : node.outputs) varies[output] = isFloat(graph.type(output).dtype);
    }
  }
  return varies;
}

void collectDifferentiated(const Graph& graph, const ValueIds& inputs, const ValueIds& outputs,
                           std::vector<const Node*>& nodes) {
  const std::vector<bool> varies = varyingValues(graph, inputs);
  std::vector<bool> reached(graph.nodes().size());
  const auto reach = [&](ValueId id) {
    if (varies[id]) reached[graph.value(id).producer] = true;
  };
  std::ranges::for_each(outputs, reach);
  for (auto id = static_cast<NodeId>(reached.size()); id-- > 0;) {
    const Node& node = graph.node(id);
    if (!reached[id] || node.isLeaf()) continue;
    nodes.push_back(&node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.op->role(i) == Role::data) reach(node.inputs[i]);
    }
    for (const Region& region : node.regions)
      collectDifferentiated(*region, region->inputs(), region->outputs(), nodes);
  }
}

}  // namespace

Variables floatsAmong(Variables variables) {
  std::erase_if(variables, [](const SDVariable& variable) { return !isFloat(variable.dataType()); });
  return variables;
}

std::vector<Tensor> Function::evaluate(const NodeRunner& runner) const {
  const ValueIds ids = graph().idsOf(inputs);
  std::vector<Tensor> placeholders;
  for (const ValueId id : graph().inputs()) {
    const auto position = static_cast<size_t>(std::ranges::find(ids, id) - ids.begin());
    placeholders.push_back(position < ids.size() ? arguments[position] : Tensor());
  }
  graph().setOutputs(graph().idsOf(outputs));
  return dodiff::evaluate(graph(), placeholders, runner);
}

TensorMap Function::feeds() const {
  TensorMap named;
  for (size_t i = 0; i < inputs.size(); ++i) named[inputs[i].name()] = arguments[i];
  return named;
}

std::vector<const Node*> differentiatedNodes(const Function& function) {
  const Graph& graph = function.graph();
  std::vector<const Node*> nodes;
  collectDifferentiated(graph, graph.idsOf(function.inputs), graph.idsOf(function.outputs), nodes);
  return nodes;
}

bool isDifferentiable(const Function& function) {
  if (floatsAmong(function.inputs).empty() || floatsAmong(function.outputs).empty()) return false;
  return std::ranges::all_of(differentiatedNodes(function),
                             [](const Node* node) { return node->op->doDiff != nullptr; });
}

std::vector<Tensor> randomIncoming(const Function& function) {
  std::vector<Tensor> incoming;
  for (const Tensor& result : function.evaluate()) {
    if (!isFloat(result.dataType())) continue;
    const uint64_t seed = 1000 + function.inputs.size() + incoming.size();
    incoming.push_back(randomTensor(DType::bf16, result.shape(), seed).castTo(result.dataType()));
  }
  return incoming;
}

Function gradientOf(const Function& function, const std::vector<Tensor>& incoming) {
  Graph& graph = function.graph();
  Function gradient{function.inputs, function.arguments};
  SDVariable loss;
  for (size_t i = 0; const SDVariable& output : floatsAmong(function.outputs)) {
    const Tensor& value = gradient.arguments.emplace_back(incoming.at(i++));
    const Type type =
        typeOf(output).isConcrete() ? typeOf(output) : Type{value.dataType(), unknownShape(value.shape().size())};
    const SDVariable weights = gradient.inputs.emplace_back(graph.handle(graph.addPlaceholder(type)));
    const SDVariable term = sum(output * weights);
    loss = loss ? loss + castTo(term, loss.dataType()) : term;
  }
  gradient.outputs = gradients(loss, floatsAmong(function.inputs));
  return gradient;
}

}  // namespace dodiff::test
