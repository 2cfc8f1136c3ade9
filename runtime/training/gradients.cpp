#include "runtime/training/gradients.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <dodiff/logic.h>

#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "passes/autodiff/differentiate.h"

namespace dodiff {
namespace {

/// The value that this one is a copy of, in the same type or in another floating-point one.
ValueId beforeCasts(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  const bool isCopy = (node.is(kCast) || node.is(kIdentity)) && isFloat(graph.type(value).dtype);
  return isCopy ? beforeCasts(graph, node.inputs[0]) : value;
}

/// For each of the variables that a gradient reaches, the nodes that it comes from, the last first.
std::map<ValueId, std::vector<const Node*>> gradientSources(const Graph& graph, std::span<const ValueId> roots,
                                                            std::span<const ValueId> variables) {
  const ValueSet reached = reachedValues(graph, roots, activeValues(graph, variables, roots));
  std::map<ValueId, std::vector<const Node*>> sources;
  for (auto id = static_cast<NodeId>(graph.nodes().size()); id-- > 0;) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.outputs, [&](ValueId output) { return reached.contains(output); })) continue;
    if (beforeCasts(graph, node.outputs[0]) != node.outputs[0]) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!carriesGradient(node, i) || !reached.contains(node.inputs[i])) continue;
      const ValueId read = beforeCasts(graph, node.inputs[i]);
      if (graph.producer(read).is(kVariable)) sources[read].push_back(&node);
    }
  }
  return sources;
}

}  // namespace

ValueSet embeddingTables(const Graph& graph, ValueId loss, std::span<const ValueId> variables) {
  ValueSet tables;
  if (std::ranges::none_of(graph.nodes(), [](const Node& node) { return node.is(kGather); })) return tables;
  for (const auto& [variable, readers] : gradientSources(graph, {&loss, 1}, variables)) {
    const Sizes sizes = graph.type(variable).sizes();
    const auto gathersRows = [&](const Node* node) {
      return node->is(kGather) && node->attributes.get<int64_t>("axis") % std::ssize(sizes) == 0;
    };
    if (elementCount(sizes) > 0 && std::ranges::all_of(readers, gathersRows)) tables.insert(variable);
  }
  return tables;
}

std::vector<GradientValues> gradientsOf(const Variables& results, const Variables& cotangents,
                                        std::span<const ValueId> variables, const ValueSet& tables) {
  Graph& graph = Graph::of(results[0]);
  auto gathers = gradientSources(graph, graph.idsOf(results), ValueIds(tables.begin(), tables.end()));
  ValueIds wrt;
  for (const ValueId variable : variables) {
    if (!tables.contains(variable)) wrt.push_back(variable);
    for (const Node* gather : gathers[variable]) wrt.push_back(gather->outputs[0]);
  }
  const Variables all = pullBack(results, cotangents, graph.handles(wrt));

  auto next = all.begin();
  return mapped(variables, [&](ValueId variable) {
    const auto origin = attributeToGradientOf(graph, graph.producer(variable));
    const auto takeNext = [&] { return graph.idOf(castTo(*next++, updateType(graph.type(variable).dtype))); };
    GradientValues gradient;
    if (!tables.contains(variable)) gradient.dense = takeNext();
    for (const Node* gather : gathers[variable]) {
      gradient.sparse.push_back(graph.idOf(castTo(graph.handle(gather->inputs[1]), DType::i64)));
      gradient.sparse.push_back(takeNext());
    }
    return gradient;
  });
}

}  // namespace dodiff
