#include "graph/copy.h"

#include <algorithm>
#include <unordered_set>

#include "graph/tensor/polynomial.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

/// A placeholder cannot have sizes that are expressions over names.
Type withoutExpressions(Type type) {
  if (!type.shape) return type;
  for (Dim& dim : *type.shape) {
    if (!dim.name() && !isBindable(dim)) dim = Dim::unknown();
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

std::optional<ValueId> GraphCopier::find(ValueId value) const {
  const auto found = copies_.find(value);
  return found == copies_.end() ? std::nullopt : std::optional(found->second);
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

Variables inlineRegion(Graph& target, const Graph& region, const Variables& arguments) {
  GraphCopier copier(region, target);
  copier.bind(region.inputs(), target.idsOf(arguments));
  return target.handles(copier.copyUpTo(region.outputs()));
}

}  // namespace dodiff
