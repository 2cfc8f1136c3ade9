#include "passes/simplify/settle.h"

#include <algorithm>
#include <array>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/settable.h"
#include "ops/control_flow/ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// Floats stay, since gradients may have to pass through them. So does arithmetic on free sizes, which may yet fail.
Variables foldKnownIntegers(const Site& site) {
  const Graph& graph = site.graph();
  const Node& node = site.node();
  const auto isConstant = [&](ValueId id) { return graph.producer(id).is(kConstant); };
  const auto isKnownInteger = [&](ValueId id) { return graph.value(id).constant && !isFloat(graph.type(id).dtype); };
  const bool isSettled = std::ranges::all_of(node.inputs, isConstant) || node.op->role(0) == Role::sizesOnly;
  return isSettled && std::ranges::all_of(node.outputs, isKnownInteger) ? foldKnownResults(site) : Variables{};
}

Variables inlineKnownBranch(const Site& site) {
  return site.is(kIf) && knownValue(site.arg()) != nullptr ? kIf.decompose(site) : Variables{};
}

}  // namespace

Graph settledPart(const Graph& graph, std::span<const ValueId> outputs, std::span<const ValueId> fed) {
  checkFeedable(graph, fed);
  Graph part = extractWithFeeds(graph, outputs, fed);
  const std::array<Rule, 2> rules = {foldKnownIntegers, inlineKnownBranch};
  if (!rewrite(part, rules)) return part;
  rewriteFully(part, rules);
  return extractWithFeeds(part, part.outputs());
}

}  // namespace dodiff
