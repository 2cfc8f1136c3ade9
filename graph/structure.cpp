#include "graph/structure.h"

#include <fmt/ranges.h>

#include "graph/infer.h"

namespace dodiff {

std::string structureOf(const Graph& graph, const Node& node) {
  const Value& result = graph.value(node.outputs[0]);
  if (node.is(kPlaceholder)) return fmt::format("placeholder {} {}", node.outputs[0], result.type);
  if (result.variable) return fmt::format("variable {}", fmt::ptr(result.variable.get()));
  if (node.isLeaf()) return structureOf(result);

  return structureOf(node);
}

std::string structureOf(const Node& node) {
  std::string text = fmt::format("{}({})", node.op->name, toString(node.attributes));
  for (const Region& region : node.regions) text += structureOf(*region);
  return text;
}

std::string structureOf(const Graph& graph) {
  std::string text = "{";
  for (const Node& node : graph.nodes()) text += fmt::format("{}{};", structureOf(graph, node), node.inputs);
  return text + fmt::format("{}}}", graph.outputs());
}

std::string structureOf(const Value& value) {
  if (value.constant) return structureOf(*value.constant);
  return fmt::format("{}{}{}", value.type, toString(value.elements), value.slot ? fmt::format("#{}", *value.slot) : "");
}

std::string structureOf(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const std::string type = toString(Type::of(tensor));
  if (tensor.size() > kMaxInferredElements) return fmt::format("{}@{}", type, fmt::ptr(bytes.data()));
  return type + '=' + std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

}  // namespace dodiff
