#include "graph/print/parts.h"

#include <algorithm>

#include <fmt/format.h>

namespace dodiff {
namespace {

constexpr int64_t kShownElements = 8;

bool isPlain(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         std::string_view("_-./").find(c) != std::string_view::npos;
}

std::string quotedIfOdd(const std::string& name) {
  return std::ranges::all_of(name, isPlain) ? name : fmt::format("{:?}", name);
}

std::string printElements(const Tensor& tensor) {
  const std::string text = tensor.toString(kShownElements);
  const size_t afterType = text.find(' ');
  return afterType == std::string::npos ? "" : text.substr(afterType + 1);
}

}  // namespace

std::string visible(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  std::string shown;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '\\' || quoted[i + 1] == '"')) ++i;
    shown += quoted[i];
  }
  return shown;
}

std::string printName(const Graph& graph, ValueId value) { return quotedIfOdd(graph.name(value)); }

std::string printNames(const Graph& graph, const ValueIds& values) {
  std::string text;
  for (const ValueId value : values) text += (text.empty() ? "" : ", ") + printName(graph, value);
  return text;
}

std::string printType(const Graph& graph, ValueId value) { return visible(toString(graph.type(value))); }

std::string printAliases(const Graph& graph, ValueId value) {
  std::vector<std::string> items;
  for (const auto& [name, isTransposed] : graph.names().aliasesOf(value))
    items.push_back(fmt::format("alias {}{}", visible(name), isTransposed ? " (transposed)" : ""));
  return fmt::to_string(fmt::join(items, ", "));
}

std::string printSettings(const Graph& graph, const Node& node) {
  if (node.is(kConstant)) return printElements(graph.value(node.outputs[0]).constant.value_or(Tensor()));
  Attributes changed;
  for (const Attributes::Entry& entry : node.attributes) {
    if (std::ranges::count(node.op->attributes, entry) == 0) changed.set(entry.first, entry.second);
  }
  return visible(toString(changed));
}

std::vector<std::string> printRemarks(const Node& node, const NodeNote& note) {
  std::vector<std::string> remarks;
  if (!node.origin.source.empty()) {
    remarks.push_back((node.origin.gradient ? "gradient of " : "from ") + quotedIfOdd(node.origin.source));
  }
  if (!node.kernel.empty()) remarks.push_back(fmt::format("kernel: {}", node.kernel));
  if (const std::string text = note ? note(node) : ""; !text.empty()) remarks.push_back(visible(text));
  return remarks;
}

}  // namespace dodiff
