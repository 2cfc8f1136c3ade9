#include "ops/formats/onnx/appends.h"

#include <algorithm>

#include "ops/formats/onnx/graph_walk.h"

namespace dodiff::onnx_ops {
namespace {

std::optional<int> appendedInBranches(const onnx::NodeProto& node, std::string_view name) {
  if (node.attribute_size() != 2) return std::nullopt;
  const auto outputOf = [&](const onnx::GraphProto& branch) {
    return capturesOf(branch).contains(name) ? appendedOutput(branch, name) : std::nullopt;
  };
  const std::optional<int> output = outputOf(node.attribute(0).g());
  return output && output == outputOf(node.attribute(1).g()) ? output : std::nullopt;
}

/// A loop's first two inputs, and its body's first output, are no states.
std::optional<int> appendedInLoop(const onnx::NodeProto& node, int input) {
  if (node.attribute_size() != 1 || input < 2) return std::nullopt;
  const onnx::GraphProto& body = node.attribute(0).g();
  if (input >= body.input_size() || capturesOf(body).contains(node.input(input))) return std::nullopt;
  return appendedOutput(body, body.input(input).name()) == input - 1 ? std::optional(input - 2) : std::nullopt;
}

/// `appendedOutput` for a node that reads the name.
std::optional<int> appendedResult(const onnx::NodeProto& node, std::string_view name) {
  const std::string op = opName(node);
  const auto uses = std::ranges::count(node.input(), name);
  if (op == "If" && uses == 0) return appendedInBranches(node, name);
  if (uses != 1) return std::nullopt;
  const auto input = static_cast<int>(std::ranges::find(node.input(), name) - node.input().begin());
  if (op == "Loop") return appendedInLoop(node, input);
  const bool appends = op == "SequenceInsert" && (node.input_size() < 3 || node.input(2).empty());
  return input == 0 && (appends || op == "Identity") ? std::optional(0) : std::nullopt;
}

}  // namespace

std::optional<int> appendedOutput(const onnx::GraphProto& graph, std::string_view name) {
  // The sequence goes through a chain of nodes. `name` is its latest version, and nothing may read the earlier ones.
  NameSet earlier;
  const auto isEarlier = [&](std::string_view read) { return earlier.contains(read); };
  for (const onnx::NodeProto* node : inDependencyOrder(graph.node())) {
    const NameSet read = namesReadBy(*node);
    if (std::ranges::any_of(read, isEarlier)) return std::nullopt;
    if (!read.contains(name)) continue;
    const std::optional<int> result = appendedResult(*node, name);
    if (!result || *result >= node->output_size()) return std::nullopt;
    earlier.insert(std::exchange(name, node->output(*result)));
  }
  const auto& outputs = graph.output();
  const auto nameOf = [](const onnx::ValueInfoProto& output) { return std::string_view(output.name()); };
  if (name.empty() || std::ranges::count(outputs, name, nameOf) != 1 ||
      std::ranges::any_of(outputs, isEarlier, nameOf)) {
    return std::nullopt;
  }
  return static_cast<int>(std::ranges::find(outputs, name, nameOf) - outputs.begin());
}

}  // namespace dodiff::onnx_ops
