#include "ops/formats/onnx/export/onnx_model.h"

#include <algorithm>
#include <ranges>

namespace dodiff::onnx_export {
namespace {

/// Drops the nodes that the graph's outputs do not need, and marks what the others read.
void prune(OnnxGraph& graph, std::vector<OnnxValue>& values) {
  const auto read = [&](const Wires& wires) {
    for (const Wire wire : wires) {
      if (wire != kLeftOut) values[wire].isRead = true;
    }
  };
  const auto isDead = [&](const OnnxNode& node) {
    return std::ranges::none_of(node.outputs, [&](Wire wire) { return values[wire].isRead; });
  };
  read(graph.inputs);
  read(graph.outputs);
  for (const OnnxNode& node : graph.nodes | std::views::reverse) {
    if (isDead(node)) continue;
    read(node.inputs);
    for (const auto& [name, subgraph] : node.subgraphs) prune(*subgraph, values);
  }
  std::erase_if(graph.nodes, isDead);
}

}  // namespace

void dropDeadNodes(OnnxModel& model) { prune(model.graph, model.values); }

void forEachNode(const OnnxGraph& graph, const std::function<void(const OnnxNode&)>& visit) {
  for (const OnnxNode& node : graph.nodes) {
    for (const auto& [name, subgraph] : node.subgraphs) forEachNode(*subgraph, visit);
    visit(node);
  }
}

}  // namespace dodiff::onnx_export
