#include "passes/specialize/bind_context.h"

#include <algorithm>
#include <array>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/walk.h"
#include "ops/math/random.h"
#include "ops/support/known_ops.h"
#include "ops/support/modes.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// where(true, a, b) -> a, and where(false, a, b) -> b, unless the other operand may broadcast the result.
Variables foldConstantWhere(const Site& site) {
  bool condition = false;
  if (!site.matches(m::op(kWhere, m::anyScalar(&condition)))) return {};
  const SDVariable& branch = site.arg(condition ? 1 : 2);
  return branch.hasRank() && typeOf(branch) == site.result().type ? Variables{branch} : Variables{};
}

}  // namespace

void bindMode(Graph& graph, Mode mode) {
  if (!anyNode(graph, [](const Graph&, const Node& node) { return node.is(kTrainingMode); })) return;
  const Rule bindModeNode = [&](const Site& site) {
    if (!site.is(kTrainingMode)) return Variables{};
    const bool isOn = mode == Mode::trainingAlsoImported || (mode == Mode::training && !site.attr<bool>("imported"));
    return isOn ? Variables{site.constant(Tensor::scalar(true))} : site.args();
  };
  const Rule bindRegions = [&](const Site& site) {
    std::vector<Region> regions;
    for (const Region& region : site.node().regions) {
      const auto bound = std::make_shared<Graph>(*region);
      bindMode(*bound, mode);
      regions.push_back(bound);
    }
    return regions.empty() ? Variables{} : applyAll(site.op(), site.args(), site.attributes(), regions);
  };
  rewrite(graph, std::array<Rule, 3>{bindModeNode, bindRegions, foldConstantWhere});
}

bool bindRandomKey(Graph& graph) {
  const std::vector<bool> live = reachedNodes(graph, graph.outputs());
  const auto isLiveKey = [&](const Node& node) {
    return node.is(kRandomKey) && live[graph.value(node.outputs[0]).producer];
  };
  if (std::ranges::none_of(graph.nodes(), isLiveKey)) return false;

  // The key must be the last placeholder, yet precede its readers, so the placeholders are copied first.
  Graph bound;
  GraphCopier copier(graph, bound);
  for (const ValueId input : graph.inputs()) copier.copy(graph.producer(input));
  const SDVariable key = bound.handle(bound.addPlaceholder({DType::u64, Shape{}}));
  for (const Node& node : graph.nodes()) {
    if (!isLiveKey(node)) continue;
    const SDVariable number = bound.handle(copier.copyUpTo(node.inputs)[0]);
    copier.bind(node.outputs[0], bound.idOf(mixKeys(key, number)));
  }
  bound.setOutputs(copier.copyUpTo(graph.outputs()));
  graph = std::move(bound);
  return true;
}

}  // namespace dodiff
