#include "passes/simplify/unused_vectors.h"

#include <algorithm>
#include <array>

#include "graph/build.h"
#include "ops/linalg/matrices.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

bool hasVectors(const Node& node) { return node.is(kSvd) || node.is(kEigh); }

Variables computeOnlyValues(const Site& site) {
  if (!hasVectors(site.node())) return {};
  const size_t ofValues = site.is(kSvd) ? 1 : 0;
  const ValueIds& outputs = site.node().outputs;
  const auto isUsedVectors = [&](ValueId output) { return output != outputs[ofValues] && site.uses()[output] > 0; };
  if (std::ranges::any_of(outputs, isUsedVectors)) return {};
  Variables results = site.graph().handles(outputs);
  results[ofValues] = applyOp(site.is(kSvd) ? kSingularValues : kEigenvalues, {site.arg()});
  return results;
}

}  // namespace

void dropUnusedVectors(Graph& graph) {
  if (std::ranges::any_of(graph.nodes(), hasVectors)) rewrite(graph, std::array<Rule, 1>{computeOnlyValues});
}

}  // namespace dodiff
