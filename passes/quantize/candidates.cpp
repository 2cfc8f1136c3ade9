#include "passes/quantize/candidates.h"

#include <algorithm>
#include <cmath>

#include "graph/model/model_copy.h"
#include "graph/walk.h"
#include "ops/nn/convolution.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"

namespace dodiff {
namespace {

/// The variable or constant behind a value's aliases, casts and transposes, if it has one.
std::optional<Candidate> candidateOf(const Graph& graph, const Node& node) {
  Candidate candidate{&node};
  candidate.weight = node.inputs[candidate.weightOperand()];
  while (true) {
    const Node& step = graph.producer(candidate.weight);
    const DType dtype = graph.type(candidate.weight).dtype;
    if (!isFloat(dtype) || dtype == DType::f64) return std::nullopt;
    if (step.is(kVariable) || step.is(kConstant)) return candidate;
    const bool transposes = step.is(kPermute) && step.attributes.get<Sizes>("axes") == Sizes{1, 0};
    if (!transposes && !step.is(kIdentity) && !step.is(kCast)) return std::nullopt;
    candidate.isTransposed = candidate.isTransposed != transposes;
    candidate.weight = step.inputs[0];
  }
}

/// Whether two tables hold the cosines and the sines of the same angles, at any radius, as a rotary embedding's do.
bool holdAngles(const Graph& graph, const Candidate& a, const Candidate& b) {
  constexpr float kTolerance = 0.02;
  if (!a.node->is(kGather) || !b.node->is(kGather)) return false;
  if (a.weight == b.weight || graph.type(a.weight) != graph.type(b.weight)) return false;
  const Tensor cosines = a.valuesIn(graph);
  const Tensor sines = b.valuesIn(graph);
  const float radius = std::hypot(cosines.values<float>()[0], sines.values<float>()[0]);
  return std::ranges::equal(cosines.values<float>(), sines.values<float>(), [=](float x, float y) {
    return std::abs(std::hypot(x, y) - radius) < kTolerance * radius;
  });
}

}  // namespace

size_t Candidate::weightOperand() const { return node->is(kGather) ? 0 : 1; }

Tensor Candidate::valuesIn(const Graph& graph) const { return contentsOf(graph.value(weight)).castTo(DType::f32); }

std::vector<Candidate> candidatesIn(const Graph& graph) {
  const std::vector<bool> varies = dependsOnInputs(graph);
  std::vector<Candidate> found;
  for (const Node& node : graph.nodes()) {
    const bool picksRows = node.is(kGather) && node.attributes.get<int64_t>("axis") == 0;
    if (!(node.is(kMmul) || node.is(kConv) || picksRows) || node.origin.gradient) continue;
    const std::optional<Candidate> candidate = candidateOf(graph, node);
    if (!candidate || !varies[graph.value(node.inputs[1 - candidate->weightOperand()]).producer]) continue;
    const Sizes sizes = graph.type(candidate->weight).sizes();
    if (elementCount(sizes) > 0 && (node.is(kConv) || sizes.size() == 2)) found.push_back(*candidate);
  }
  std::set<ValueId> angles;
  for (size_t i = 0; const Candidate& a : found) {
    for (const Candidate& b : std::span(found).subspan(++i)) {
      if (!(angles.contains(a.weight) && angles.contains(b.weight)) && holdAngles(graph, a, b))
        angles.insert({a.weight, b.weight});
    }
  }
  std::erase_if(found, [&](const Candidate& candidate) { return angles.contains(candidate.weight); });
  return found;
}

std::set<ValueId> layerResultsOf(const Graph& graph, std::span<const Candidate> candidates) {
  const std::vector<bool> varies = dependsOnInputs(graph);
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  const std::vector<size_t> uses = useCounts(graph);
  const auto continuesLayer = [&](const Node& node) {
    const bool fits =
        node.is(kAdd) || node.is(kMul) || node.is(kBatchNorm) || node.is(kRelu) || node.is(kClip) || node.is(kIdentity);
    return fits &&
           std::ranges::count_if(node.inputs, [&](ValueId id) { return varies[graph.value(id).producer]; }) == 1;
  };
  std::set<ValueId> results;
  for (const Candidate& candidate : candidates) {
    if (!candidate.node->is(kConv)) continue;
    ValueId result = candidate.node->outputs[0];
    while (uses[result] == 1 && !readers[result].empty() && continuesLayer(graph.node(readers[result][0])))
      result = graph.node(readers[result][0]).outputs[0];
    if (!readers[result].empty()) results.insert(result);
  }
  return results;
}

ValueIds activationsOf(const Graph& graph, std::span<const Candidate> candidates) {
  std::set<ValueId> values = layerResultsOf(graph, candidates);
  for (const Candidate& candidate : candidates) {
    if (!candidate.node->is(kGather)) values.insert(candidate.node->inputs[0]);
  }
  return {values.begin(), values.end()};
}

}  // namespace dodiff
