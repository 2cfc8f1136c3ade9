#include "passes/specialize/extract_and_fold.h"

#include <algorithm>
#include <array>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/settable.h"
#include "ops/control_flow/ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// Floats are not folded, since gradients may have to pass through them. Nor is arithmetic on symbolic sizes, even if
/// its result is known, since its checks may still fail for the real sizes.
Variables foldIntegers(const Site& site) {
  const Graph& graph = site.graph();
  const Node& node = site.node();
  const auto isConstant = [&](ValueId id) { return graph.producer(id).is(kConstant); };
  const auto isKnownInteger = [&](ValueId id) { return graph.value(id).constant && !isFloat(graph.type(id).dtype); };
  const bool readsOnlyConstants = std::ranges::all_of(node.inputs, isConstant) || node.op->role(0) == Role::sizesOnly;
  return readsOnlyConstants && std::ranges::all_of(node.outputs, isKnownInteger) ? foldConstants(site) : Variables{};
}

Variables inlineConstantBranch(const Site& site) {
  return site.is(kIf) && knownValue(site.arg()) != nullptr ? kIf.decompose(site) : Variables{};
}

}  // namespace

Graph extractAndFold(const Graph& graph, std::span<const ValueId> outputs, std::span<const ValueId> fed) {
  checkFeedable(graph, fed);
  Graph part = extractWithFeeds(graph, outputs, fed);
  const std::array<Rule, 2> rules = {foldIntegers, inlineConstantBranch};
  if (!rewrite(part, rules)) return part;
  rewriteToFixpoint(part, rules);
  return extractWithFeeds(part, part.outputs());
}

}  // namespace dodiff
