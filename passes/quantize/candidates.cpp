#include "passes/quantize/candidates.h"

#include <set>

#include "graph/match.h"
#include "graph/sharing.h"
#include "graph/walk.h"
#include "ops/nn/convolution.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"

namespace dodiff {

size_t Candidate::weightOperand() const { return node->is(kGather) ? 0 : 1; }

std::vector<Candidate> candidatesIn(const Graph& graph) {
  const std::vector<bool> varies = dependsOnInputs(graph);
  std::vector<Candidate> found;
  for (const Node& node : graph.nodes()) {
    const bool picksRows = node.is(kGather) && node.attributes.get<int64_t>("axis") == 0;
    if (!(node.is(kMmul) || node.is(kConv) || picksRows) || node.origin.gradient) continue;
    Candidate candidate{&node};
    if (!varies[graph.value(node.inputs[1 - candidate.weightOperand()]).producer]) continue;
    ValueId source = behindIdentities(graph, node.inputs[candidate.weightOperand()]);
    const auto transposed = m::allOf(m::op(kPermute), m::attribute("axes", Sizes{1, 0}), m::op(kPermute, &source));
    candidate.isTransposed = matches(graph, source, transposed);
    candidate.weight = behindIdentities(graph, source);
    const Node& leaf = graph.producer(candidate.weight);
    const Type& type = graph.type(candidate.weight);
    if (!(leaf.is(kVariable) || leaf.is(kConstant)) || !isFloat(type.dtype) || type.dtype == DType::f64) continue;
    if (elementCount(type.sizes()) > 0 && (node.is(kConv) || type.shape->size() == 2)) found.push_back(candidate);
  }
  return found;
}

ValueIds activationsOf(const Graph& graph, std::span<const Candidate> candidates) {
  const std::vector<bool> varies = dependsOnInputs(graph);
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  const std::vector<size_t> uses = useCounts(graph);
  const auto continuesLayer = [&](const Node& node) {
    const bool fits =
        node.is(kAdd) || node.is(kMul) || node.is(kBatchNorm) || node.is(kRelu) || node.is(kClip) || node.is(kIdentity);
    return fits &&
           std::ranges::count_if(node.inputs, [&](ValueId id) { return varies[graph.value(id).producer]; }) == 1;
  };
  std::set<ValueId> values;
  for (const Candidate& candidate : candidates) {
    if (candidate.node->is(kGather)) continue;
    values.insert(candidate.node->inputs[0]);
    if (!candidate.node->is(kConv)) continue;
    ValueId result = candidate.node->outputs[0];
    while (uses[result] == 1 && !readers[result].empty() && continuesLayer(graph.node(readers[result][0])))
      result = graph.node(readers[result][0]).outputs[0];
    if (!readers[result].empty()) values.insert(result);
  }
  return {values.begin(), values.end()};
}

}  // namespace dodiff
