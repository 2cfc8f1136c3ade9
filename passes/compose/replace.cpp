#include "passes/compose/replace.h"

#include <algorithm>
#include <ranges>

#include <dodiff/shape.h>

#include "graph/model/model_copy.h"
#include "graph/settable.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/math/random.h"

namespace dodiff {
namespace {

NodeId producerOf(const Graph& graph, ValueId value) { return graph.value(value).producer; }

/// Those of all trainers.
ValueIds lossesOf(const Model& model) {
  ValueIds losses = model.losses;
  for (const TrainingSetup& trainer : model.trainers) losses = joined(losses, trainer.losses);
  return losses;
}

/// The nodes that lie between the old value and its replacement, in order.
std::vector<NodeId> nodesBetween(const Graph& graph, const Replacement& replacement) {
  std::set<ValueId> follows = {replacement.old};
  std::vector<NodeId> between;
  const auto precedes = [&](ValueId value) { return value <= replacement.old; };
  for (const NodeId id : nodesUpTo(graph, {&replacement.value, 1}, precedes)) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return follows.contains(input); })) continue;
    follows.insert(node.outputs.begin(), node.outputs.end());
    between.push_back(id);
  }
  return between;
}

/// A backward pass may add no node for the op itself, as for a sum, so those for all that follows it count too.
void refuseGradients(const Graph& graph, std::span<const Replacement> replacements) {
  std::set<std::string> sources;
  for (const Node& node : graph.nodes()) {
    if (node.origin.gradient) sources.insert(node.origin.source);
  }
  if (sources.empty()) return;
  // For each value, a replaced one that it follows from.
  std::map<ValueId, ValueId> causes;
  for (const auto& [old, value] : replacements) {
    if (!graph.producer(old).isLeaf() && !graph.producer(old).origin.gradient) causes[old] = old;
  }
  for (const Node& node : graph.nodes()) {
    const ValueIds touched = joined(partOf(node.outputs, 0), node.inputs);
    const auto affected = std::ranges::find_if(touched, [&](ValueId id) { return causes.contains(id); });
    if (affected == touched.end()) continue;
    const ValueId cause = causes.at(*affected);
    if (node.origin.gradient || sources.contains(graph.originOf(node).source)) {
      fail(
          "the graph has gradients that lead through {:?}, and they would not follow; edit it first, and add them then",
          graph.name(cause));
    }
    for (const ValueId output : node.outputs) causes.emplace(output, cause);
  }
}

class Replacer {
 public:
  Replacer(Model& draft, std::span<const Replacement> replacements) : draft_(draft), graph_(*draft.graph) {
    for (const auto& [old, value] : replacements) {
      if (old == value) continue;
      for (const NodeId id : nodesBetween(graph_, {old, value})) keepers_.emplace(id, old);
      targets_[old] = heirOf(old, value);
    }
    const auto redirected = [&](ValueId value) { return targets_.contains(value) ? targets_.at(value) : value; };
    graph_.setOutputs(mapped(graph_.outputs(), redirected));
    for (size_t trainer = 0; trainer < draft_.setupCount(); ++trainer)
      draft_.setup(trainer).losses = mapped(draft_.setup(trainer).losses, redirected);
  }

  Model run(Unneeded unneeded) {
    ModelCopy edited(draft_);
    const std::vector<bool> isDropped = droppedNodes(unneeded);
    // These keep their order: it is that of the inputs and the variables, and it numbers the next random op.
    const auto comesFirst = [](const Node& node) {
      return node.is(kPlaceholder) || node.is(kVariable) || node.is(kRandomKey);
    };
    for (const bool isFirstPass : {true, false}) {
      for (NodeId id = 0; id < graph_.nodes().size(); ++id) {
        if (!isDropped[id] && comesFirst(graph_.node(id)) == isFirstPass) copyWithOperands(id, edited);
      }
    }
    return edited.finish();
  }

 private:
  /// The replacement, under the name of the old value if that is an op's.
  ValueId heirOf(ValueId old, ValueId value) {
    Names& names = graph_.names();
    if (graph_.producer(old).isLeaf() || !names.isChosen(old)) return value;
    if (graph_.producer(value).isLeaf() || names.isChosen(value)) value = graph_.idOf(identity(graph_.handle(value)));
    names.exchange(old, value);
    if (auto annotation = draft_.annotations.values.extract(old))
      draft_.annotations.values[value] = std::move(annotation.mapped());
    return value;
  }

  ValueIds operandsOf(NodeId id) const {
    return mapped(graph_.node(id).inputs, [&](ValueId input) {
      const auto target = targets_.find(input);
      return target == targets_.end() || keepers_.contains({id, input}) ? input : target->second;
    });
  }

  std::vector<bool> droppedNodes(Unneeded unneeded) const {
    const std::vector<size_t> usesBefore = useCounts(graph_);
    std::vector<size_t> uses(graph_.valueCount());
    for (NodeId id = 0; id < graph_.nodes().size(); ++id) {
      for (const ValueId operand : operandsOf(id)) ++uses[operand];
    }
    for (const ValueId root : joined(graph_.outputs(), lossesOf(draft_))) ++uses[root];
    for (const ValueId replacement : targets_ | std::views::values) ++uses[replacement];
    // In a graph that declares no outputs, a result that nothing has read is one.
    const auto isUnneeded = [&](ValueId value) {
      return uses[value] == 0 && (usesBefore[value] > 0 || targets_.contains(value) || !graph_.outputs().empty());
    };
    const auto stays = [&](const Node& node) {
      const bool isWeight = node.is(kVariable) || (node.is(kConstant) && graph_.names().isChosen(node.outputs[0]));
      return node.is(kPlaceholder) || (isWeight && unneeded == Unneeded::ops);
    };
    std::vector<bool> isDropped(graph_.nodes().size());
    ValueIds pending = mapped(targets_, [](const auto& target) { return target.first; });
    while (!pending.empty()) {
      const NodeId id = producerOf(graph_, pending.back());
      pending.pop_back();
      if (isDropped[id] || stays(graph_.node(id)) || !std::ranges::all_of(graph_.node(id).outputs, isUnneeded))
        continue;
      isDropped[id] = true;
      for (const ValueId operand : operandsOf(id)) {
        if (--uses[operand] == 0) pending.push_back(operand);
      }
    }
    return isDropped;
  }

  /// A replacement comes later in the graph than its new readers, and so has to move before them.
  void copyWithOperands(NodeId root, ModelCopy& edited) const {
    const auto isCopied = [&](ValueId value) { return edited.copier.find(value).has_value(); };
    for (std::vector pending = {root}; !pending.empty();) {
      const Node& node = graph_.node(pending.back());
      const ValueIds operands = operandsOf(pending.back());
      if (const auto missing = std::ranges::find_if_not(operands, isCopied); missing != operands.end()) {
        pending.push_back(producerOf(graph_, *missing));
        continue;
      }
      if (!isCopied(node.outputs[0]))
        edited.copier.bind(node.outputs, edited.graph->addCopy(graph_, node, edited.copier(operands)).outputs);
      pending.pop_back();
    }
  }

  Model& draft_;
  Graph& graph_;
  std::map<ValueId, ValueId> targets_;
  /// The nodes that go on reading an old value, each with that value.
  std::set<std::pair<NodeId, ValueId>> keepers_;
};

}  // namespace

Model draftOf(const Model& model) {
  Model draft = model;
  draft.graph = std::make_shared<Graph>(*model.graph);
  return draft;
}

void checkCanStandFor(const Type& given, const Type& needed) {
  const auto refuse = [&](std::string_view remedy) { fail("it needs {}, but is given {}{}", needed, given, remedy); };
  if (given.dtype != needed.dtype) refuse("");
  if (!needed.shape) return;
  if (!given.shape) refuse("; reshape that, so that its rank is known");
  if (given.shape->size() != needed.shape->size()) refuse("");
  for (size_t axis = 0; const Dim& size : *needed.shape) {
    const Dim& other = (*given.shape)[axis++];
    if (!unify(size, other)) refuse("");
    if (size.isNumber() && !other.isNumber())
      refuse("; reshape that to the fixed sizes, or free them with LoadOptions::shapes");
  }
}

void checkReplacement(const Model& model, const Replacement& replacement) {
  const Graph& graph = *model.graph;
  checkCanStandFor(graph.type(replacement.value), graph.type(replacement.old));
  const std::vector<NodeId> between = nodesBetween(graph, replacement);
  if (between.empty()) return;
  const auto isReplacement = [&](ValueId value) { return value == replacement.value; };
  const ValueIds roots = joined(defaultOutputs(graph), lossesOf(model));
  std::vector<bool> isInUse(graph.nodes().size());
  for (const NodeId id : nodesUpTo(graph, roots, isReplacement)) isInUse[id] = true;
  // The replacement's own node may have other results that are in use.
  auto cause = std::ranges::find_if(between, [&](NodeId id) { return isInUse[id] && id != between.back(); });
  if (cause == between.end()) {
    const std::vector<NodeId> readers = consumers(graph)[replacement.old];
    const auto keepsOld = [&](NodeId id) { return std::ranges::binary_search(between, id); };
    if (std::ranges::count(roots, replacement.old) > 0 || !std::ranges::all_of(readers, keepsOld)) return;
    // Nothing would read the replacement. So a reader that has a name was the graph's end, and is meant to.
    cause = std::ranges::find_if(between, [&](NodeId id) { return graph.names().isChosen(graph.node(id).outputs[0]); });
    if (cause == between.end()) return;
  }
  fail("that would make a cycle: the replacement is computed from {}, which would have to read it",
       graph.describe(graph.node(*cause)));
}

Model withReplaced(Model draft, std::span<const Replacement> replacements, Unneeded unneeded) {
  refuseGradients(*draft.graph, replacements);
  return Replacer(draft, replacements).run(unneeded);
}

Model withoutUnused(const Model& model) {
  ModelCopy edited(model);
  const ValueIds roots = joined(defaultOutputs(edited.old), lossesOf(model));
  edited.copier.copyUpTo(joined(roots, guardsOf(edited.old, roots, [](ValueId) { return false; })));
  return edited.finish();
}

ValueIds guardsOf(const Graph& graph, const ValueIds& roots, const std::function<bool(ValueId)>& isGiven) {
  std::vector<bool> isNeeded(graph.nodes().size());
  for (const NodeId id : nodesUpTo(graph, roots, isGiven)) isNeeded[id] = true;
  const auto isKept = [&](ValueId value) { return isGiven(value) || isNeeded[producerOf(graph, value)]; };
  const auto isSource = [&](ValueId value) {
    return isKept(value) || graph.producer(value).is(kVariable) || graph.producer(value).is(kPlaceholder);
  };
  ValueIds guards;
  for (const Node& node : graph.nodes()) {
    if (!node.is(kFixed)) continue;
    const ValueIds sources = reachedInputs(graph, node.inputs, isSource);
    if (!sources.empty() && std::ranges::all_of(sources, isKept)) guards.push_back(node.outputs[0]);
  }
  return guards;
}

}  // namespace dodiff
