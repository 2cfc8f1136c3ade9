#include "passes/rewrite/rewrite.h"

#include "graph/build.h"
#include "graph/walk.h"
#include "passes/rewrite/edit.h"

namespace dodiff {
namespace {

Variables firstReplacement(const Site& site, std::span<const Rule> rules) {
  const ScopedValue origin(site.graph().origin, site.graph().originOf(site.node()));
  for (const Rule& rule : rules) {
    Variables replacement = rule(site);
    if (!replacement.empty()) return replacement;
  }
  return {};
}

/// Updates the use counts after the nodes from `first` on have been added in place of `replaced`.
void updateUseCounts(const Graph& graph, const Node& replaced, NodeId first, std::vector<size_t>& uses) {
  uses.resize(graph.valueCount());
  for (const ValueId input : replaced.inputs) --uses[input];
  for (NodeId id = first; id < graph.nodes().size(); ++id) {
    for (const ValueId input : graph.node(id).inputs) ++uses[input];
  }
}

bool isEmpty(const Type& type) { return type.isConcrete() && elementCount(type.sizes()) == 0; }

}  // namespace

Variables Site::rebuild(const Variables& operands) const {
  return applyAll(op(), operands, attributes(), node().regions);
}

Variables foldConstants(const Site& site) {
  if (site.node().isLeaf()) return {};
  std::vector<Tensor> values;
  for (size_t i = 0; i < site.node().outputs.size(); ++i) {
    const Value& result = site.result(i);
    if (!result.constant && !isEmpty(result.type)) return {};
    values.push_back(result.constant ? *result.constant : Tensor::zeros(result.type.dtype, result.type.sizes()));
  }
  Variables constants;
  for (const Tensor& value : values) constants.push_back(site.constant(value));
  return constants;
}

bool rewrite(Graph& graph, std::span<const Rule> rules) {
  const std::vector<bool> live = reachedNodes(graph, graph.outputs());
  std::vector<size_t> uses = useCounts(graph);
  GraphEdit edit(graph);
  bool fired = false;
  for (NodeId id = 0; id < live.size(); ++id) {
    if (!live[id] || graph.node(id).is(kPlaceholder)) continue;
    const Node& node = edit.update(id);
    const auto firstNew = static_cast<NodeId>(graph.nodes().size());
    const ValueIds replacement = graph.idsOf(firstReplacement({graph, node, uses}, rules));
    edit.placeNewNodesBefore(id);
    if (replacement.empty()) continue;
    updateUseCounts(graph, node, firstNew, uses);
    for (size_t i = 0; i < replacement.size(); ++i) {
      uses[replacement[i]] += uses[node.outputs[i]];
      edit.replace(node.outputs[i], replacement[i]);
    }
    fired = true;
  }
  const bool isUntouched = !fired && std::cmp_equal(std::ranges::count(live, true), graph.nodes().size());
  if (!isUntouched) edit.finish();
  return fired;
}

void rewriteToFixpoint(Graph& graph, std::span<const Rule> rules) {
  while (rewrite(graph, rules)) {
  }
}

}  // namespace dodiff
