#include "ops/formats/onnx/export/assumed_constants.h"

#include <algorithm>
#include <set>

#include "graph/assumed_sizes.h"
#include "ops/support/require.h"

namespace dodiff::onnx_export {
namespace {

/// ONNX Runtime does enforce the numbers in an input's shape.
bool assumesNames(const Graph& graph) {
  return std::ranges::any_of(graph.inputs(), [&](ValueId input) {
    const auto isNamed = [](const Dim& size) { return size.name().has_value(); };
    return hasAssumedSizes(graph.producer(input)) && std::ranges::any_of(graph.type(input).shape.value(), isNamed);
  });
}

std::optional<Graph> tryGeneralGraph(const Graph& graph) {
  try {
    return generalGraph(graph);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void forgetAssumedConstants(Graph& graph) {
  const std::optional<Graph> general = assumesNames(graph) ? tryGeneralGraph(graph) : std::nullopt;
  if (!general) return;
  // The export inlines regions, and that infers their constants anew from the sizes outside.
  if (std::ranges::any_of(graph.nodes(), [](const Node& node) { return !node.regions.empty(); })) {
    graph = *general;
    return;
  }
  std::set<const Value*> assumed;
  for (ValueId id = 0; id < graph.valueCount(); ++id) {
    if (graph.value(id).constant && !general->value(id).constant) assumed.insert(&graph.value(id));
  }
  // ONNX has no assertions.
  for (const Node& node : graph.nodes()) {
    if (node.is(kGuard)) assumed.erase(&graph.value(node.inputs[1]));
  }
  if (assumed.empty()) return;
  graph.substitute([&](Value& value) {
    if (assumed.contains(&value)) value.constant.reset();
  });
}

}  // namespace dodiff::onnx_export
