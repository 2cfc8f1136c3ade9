#include "passes/rewrite.h"

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

Variables firstReplacement(const Site& site, std::span<const Rule> rules) {
  const ScopedValue origin(site.target().origin, site.source().originOf(site.node()));
  for (const Rule& rule : rules) {
    Variables replacement = rule(site);
    if (!replacement.empty()) return replacement;
  }
  return {};
}

/// A new value takes over the name of the one that it replaces, so that dumps stay readable.
void inheritName(const Graph& source, ValueId from, Graph& target, ValueId to) {
  if (!source.names().isChosen(from) || target.names().isChosen(to)) return;
  const std::optional<ValueId> holder = target.names().find(source.name(from));
  if (!holder || !target.names().isChosen(*holder)) target.names().choose(to, source.name(from));
}

}  // namespace

Variables Site::rebuild(const Variables& operands) const {
  return applyAll(op(), operands, attributes(), node().regions);
}

std::optional<BuildContext> producedBy(const SDVariable& variable, const OpDef& op) {
  Graph& graph = Graph::of(variable);
  const Node& node = graph.producer(graph.idOf(variable));
  return node.is(op) ? std::optional(BuildContext(node, graph.handles(node.inputs))) : std::nullopt;
}

bool rewrite(Graph& graph, std::span<const Rule> rules) {
  const std::vector<bool> needed = reachedNodes(graph, graph.outputs());
  const std::vector<size_t> uses = useCounts(graph);
  Graph target;
  GraphCopier copier(graph, target);
  bool fired = false;
  for (NodeId id = 0; id < needed.size(); ++id) {
    const Node& node = graph.node(id);
    if (!needed[id] && !node.is(kPlaceholder)) continue;
    const ValueIds replacement =
        node.is(kPlaceholder) ? ValueIds{}
                              : target.idsOf(firstReplacement({graph, node, target, copier(node.inputs), uses}, rules));
    if (replacement.empty()) copier.copy(node);
    for (size_t i = 0; i < replacement.size(); ++i) {
      copier.bind(node.outputs[i], replacement[i]);
      inheritName(graph, node.outputs[i], target, replacement[i]);
      fired = true;
    }
  }
  target.setOutputs(copier(graph.outputs()));
  graph = std::move(target);
  return fired;
}

void rewriteFully(Graph& graph, std::span<const Rule> rules) {
  while (rewrite(graph, rules)) {
  }
}

}  // namespace dodiff
