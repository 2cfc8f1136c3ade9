#include "passes/fusion/loop_domain.h"

#include <algorithm>

#include "graph/tensor/convert.h"

namespace dodiff {

const Shape& domainOf(const Graph& graph, const Node& node) {
  return graph.type(node.op->traits.reduction ? node.inputs[0] : node.outputs[0]).shape.value();
}

std::vector<bool> reducedAxes(const Graph& graph, const Node& node) {
  const size_t rank = domainOf(graph, node).size();
  const bool reduces = node.op->traits.reduction;
  if (!reduces || node.inputs.size() == 1) return std::vector(rank, reduces);
  return axisMask(toVector<int64_t>(graph.value(node.inputs[1]).constant.value()), rank);
}

bool has64BitLanes(const Graph& graph, const Node& node) {
  return std::max(byteSize(graph.type(node.inputs[0]).dtype), byteSize(graph.type(node.outputs[0]).dtype)) == 8;
}

bool fitsAnyLanes(const Graph& graph, const Node& node) {
  return graph.type(node.inputs[0]).dtype == DType::boolean && graph.type(node.outputs[0]).dtype == DType::boolean;
}

bool has64BitLanes(const Graph& body) {
  return std::ranges::any_of(body.nodes(),
                             [&](const Node& node) { return !node.isLeaf() && has64BitLanes(body, node); });
}

}  // namespace dodiff
