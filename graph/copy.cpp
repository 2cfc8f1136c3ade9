#include "graph/copy.h"

#include <algorithm>
#include <queue>
#include <set>
#include <unordered_set>

namespace dodiff {
namespace {

/// A placeholder cannot have sizes that are expressions.
Type withoutExpressions(Type type) {
  if (!type.shape) return type;
  for (Dim& dim : *type.shape) {
    if (!dim.isNumber() && !dim.name()) dim = Dim::unknown();
  }
  return type;
}

}  // namespace

void GraphCopier::bind(std::span<const ValueId> from, std::span<const ValueId> to) {
  for (size_t i = 0; i < from.size(); ++i) bind(from[i], to[i]);
}

void GraphCopier::bindPlaceholder(ValueId from, Type type) {
  const ValueId placeholder = target_->addPlaceholder(std::move(type));
  target_->names().choose(placeholder, source_->name(from));
  bind(from, placeholder);
}

ValueIds GraphCopier::operator()(std::span<const ValueId> values) const {
  ValueIds result(values.size());
  std::ranges::transform(values, result.begin(), [&](ValueId value) { return copies_.at(value); });
  return result;
}

const Node& GraphCopier::copy(const Node& node) {
  const Node& added = target_->addCopy(*source_, node, (*this)(node.inputs));
  bind(node.outputs, added.outputs);
  return added;
}

ValueIds GraphCopier::copyUpTo(std::span<const ValueId> roots) {
  for (const NodeId id : nodesUpTo(*source_, roots, [&](ValueId value) { return copies_.contains(value); })) {
    copy(source_->node(id));
  }
  return (*this)(roots);
}

std::vector<NodeId> nodesUpTo(const Graph& graph, std::span<const ValueId> roots,
                              const std::function<bool(ValueId)>& isGiven) {
  // Values are numbered in the order of their nodes, so the walk meets each node's results together.
  std::priority_queue<ValueId> pending(roots.begin(), roots.end());
  std::vector<NodeId> nodes;
  while (!pending.empty()) {
    const ValueId value = pending.top();
    while (!pending.empty() && pending.top() == value) pending.pop();
    const NodeId id = graph.value(value).producer;
    if (isGiven(value) || (!nodes.empty() && nodes.back() == id)) continue;
    nodes.push_back(id);
    for (const ValueId input : graph.node(id).inputs) pending.push(input);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

Graph extract(const Graph& graph, std::span<const ValueId> inputs, std::span<const ValueId> outputs) {
  Graph part;
  GraphCopier copier(graph, part);
  for (const ValueId input : inputs) copier.bindPlaceholder(input, withoutExpressions(graph.type(input)));
  part.setOutputs(copier.copyUpTo(outputs));
  return part;
}

Graph extractWithFeeds(const Graph& graph, std::span<const ValueId> outputs, std::span<const ValueId> fed) {
  std::unordered_set<ValueId> given(fed.begin(), fed.end());
  given.insert(graph.inputs().begin(), graph.inputs().end());
  return extract(graph, reachedInputs(graph, outputs, [&](ValueId value) { return given.contains(value); }), outputs);
}

ValueIds reachedInputs(const Graph& graph, std::span<const ValueId> outputs,
                       const std::function<bool(ValueId)>& isInput) {
  std::set<ValueId> reached;
  nodesUpTo(graph, outputs, [&](ValueId value) {
    if (isInput(value)) reached.insert(value);
    return isInput(value);
  });
  return {reached.begin(), reached.end()};
}

Variables inlineRegion(Graph& target, const Graph& region, const Variables& arguments) {
  GraphCopier copier(region, target);
  copier.bind(region.inputs(), target.idsOf(arguments));
  return target.handles(copier.copyUpTo(region.outputs()));
}

}  // namespace dodiff
