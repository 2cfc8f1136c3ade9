#include "runtime/api/weight_tying.h"

#include <algorithm>

#include <dodiff/shape.h>

#include "graph/model/model_copy.h"
#include "graph/model/sharing.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "ops/control_flow/ops.h"

namespace dodiff {
namespace {

/// The variable or constant that the value is, or is an alias of.
ValueId leafOf(const Graph& graph, ValueId value) {
  const ValueId leaf = behindIdentities(graph, value);
  if (!graph.producer(leaf).isLeaf() || graph.producer(leaf).is(kPlaceholder)) {
    fail("{:?} is neither a variable nor a constant", graph.name(value));
  }
  return leaf;
}

/// The model in which each of these aliases is a copy of its weight.
Model withAliasesCopied(const Model& model, const std::set<ValueId>& aliases) {
  ModelCopy edited(model);
  const Graph& old = edited.old;
  for (const Node& node : old.nodes()) {
    if (const ValueId value = node.outputs[0]; aliases.contains(value)) {
      edited.copier.bind(value, edited.addCopyOf(behindIdentities(old, value), old.name(value)));
      edited.graph->names().setAliases(edited.copyOf(value), old.names().aliasesOf(value));
    } else {
      edited.copier.copy(node);
    }
  }
  return edited.finish();
}

/// Copies a graph or a region so that each reader of one shared weight reads a copy of its own.
struct WeightSplitter {
  void copy(const Node& node, const Place& outer) const {
    const Place place = outer.of(source, node);
    Node changed = node;
    ValueIds operands = copier(node.inputs);
    size_t firstCapture = operands.size();
    if (node.op->traits.controlFlow) firstCapture = 1 + (node.is(kIf) ? 0 : BodyParts(node).firstCapture());
    for (size_t i = 0; i < firstCapture; ++i) {
      if (!shared.contains(node.inputs[i]) || node.op->role(i) == Role::sizesOnly) continue;
      const size_t reader = readers.try_emplace(place, readers.size()).first->second;
      if (reader > 0 && !copies.empty()) operands[i] = copies.at(reader - 1);
    }
    if (std::ranges::any_of(std::span(node.inputs).subspan(firstCapture),
                            [&](ValueId id) { return shared.contains(id); })) {
      for (size_t i = 0; Region& region : changed.regions)
        region = copyRegion(node, *region, firstCapture, place.region(i++));
      operands = joined(operands, copies);
    }
    copier.bind(node.outputs, target.addCopy(source, changed, operands).outputs);
  }

  /// The region with a further parameter for each copy of the weight, which the node captures.
  Region copyRegion(const Node& node, const Graph& region, size_t firstCapture, const Place& place) const {
    const auto result = std::make_shared<Graph>();
    GraphCopier innerCopier(region, *result);
    WeightSplitter inner{region, *result, innerCopier, readers};
    for (size_t i = 1; const ValueId parameter : region.inputs()) {
      innerCopier.copy(region.producer(parameter));
      if (i >= firstCapture && shared.contains(node.inputs[i])) inner.shared.insert(parameter);
      ++i;
    }
    inner.copies = mapped(copies, [&](ValueId id) { return result->addParameter({.type = target.type(id)}); });
    for (const Node& innerNode : region.nodes()) {
      if (!innerNode.is(kPlaceholder)) inner.copy(innerNode, place);
    }
    result->setOutputs(innerCopier(region.outputs()));
    return result;
  }

  const Graph& source;
  Graph& target;
  GraphCopier& copier;
  /// Numbers the readers in the order in which they are met. Reader 0 keeps the weight.
  std::map<Place, size_t>& readers;
  /// The weight in `source`; in a region, the parameters that capture it.
  std::set<ValueId> shared = {};
  /// The copies for readers 1, 2, ... in `target`. If this is empty, the readers are only numbered.
  ValueIds copies = {};
};

/// Makes copies of the weight for the readers that are already in `readers`, and adds to it all readers that it meets.
Model splitWeight(const Model& model, ValueId leaf, std::map<Place, size_t>& readers) {
  ModelCopy edited(model);
  Names names = edited.old.names();
  WeightSplitter splitter{edited.old, *edited.graph, edited.copier, readers, {leaf}};
  for (const Node& node : edited.old.nodes()) {
    splitter.copy(node, {});
    while (node.outputs[0] == leaf && splitter.copies.size() + 1 < readers.size()) {
      const std::string name = names.unused(names.of(leaf));
      names.append(name);
      splitter.copies.push_back(edited.addCopyOf(leaf, name));
    }
  }
  return edited.finish();
}

Model withCopyForEachReader(const Model& model, ValueId leaf) {
  std::map<Place, size_t> readers;
  // The first run only finds the readers.
  splitWeight(model, leaf, readers);
  return splitWeight(model, leaf, readers);
}

/// Existing gradient nodes sum over all readers of the weight, and that sum cannot be split afterwards.
void refuseGradients(const Graph& graph, ValueId leaf) {
  const auto isWeight = [&](ValueId input) { return behindIdentities(graph, input) == leaf; };
  for (const Node& node : graph.nodes()) {
    if (!node.origin.gradient || std::ranges::none_of(node.inputs, isWeight)) continue;
    fail("cannot untie {:?}: {} reads it; untie first, and add the gradients then", graph.name(leaf),
         graph.describe(node));
  }
}

}  // namespace

Model tied(const Model& model, const ValueIds& weights) {
  if (weights.size() < 2) fail("it takes at least two variables to tie, but there are {}", weights.size());
  ModelCopy edited(model);
  const Graph& old = edited.old;
  const ValueId kept = leafOf(old, weights[0]);
  std::set<ValueId> replaced;
  for (const ValueId weight : weights) {
    if (const ValueId leaf = leafOf(old, weight); leaf != kept) replaced.insert(leaf);
    if (old.type(weight) == old.type(kept)) continue;
    fail("cannot tie {:?}, which is {}, to {:?}, which is {}", old.name(weight), old.type(weight), old.name(kept),
         old.type(kept));
  }
  Graph& graph = *edited.graph;
  for (const Node& node : old.nodes()) {
    if (const ValueId value = node.outputs[0]; replaced.contains(value)) {
      const SDVariable source = graph.handle(edited.copier.copyUpTo({&kept, 1})[0]);
      edited.copier.bind(value, graph.idOf(identity(source).rename(old.name(value))));
      graph.names().setAliases(edited.copyOf(value), old.names().aliasesOf(value));
    } else {
      edited.copier.copyUpTo(node.outputs);
    }
  }
  return edited.finish();
}

Model untied(const Model& model, ValueId weight) {
  const Graph& graph = *model.graph;
  const ValueId leaf = leafOf(graph, weight);
  refuseGradients(graph, leaf);
  if (weight != leaf) return withAliasesCopied(model, {weight});
  std::set<ValueId> aliases;
  std::vector<std::string> names;
  for (ValueId value = leaf; value < graph.valueCount(); ++value) {
    if (behindIdentities(graph, value) != leaf) continue;
    names.push_back(graph.name(value));
    if (value != leaf) aliases.insert(value);
  }
  Model next = withAliasesCopied(model, aliases);
  for (const std::string& name : names) next = withCopyForEachReader(next, next.graph->names().find(name).value());
  return next;
}

}  // namespace dodiff
