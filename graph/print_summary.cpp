#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include "graph/print.h"
#include "graph/print_parts.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

using Table = std::vector<std::vector<std::string>>;

/// A longer cell pushes the rest of its row along, rather than widening all rows.
constexpr size_t kMaxColumnWidth = 48;

std::string layOut(const Table& table) {
  std::vector<size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::clamp(row[i].size(), widths[i], kMaxColumnWidth);
  }
  std::string text;
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("{:{}}  ", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

/// Such as "1,234,567".
std::string withCommas(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto i = std::ssize(digits) - 3; i > 0; i -= 3) digits.insert(static_cast<size_t>(i), ",");
  return digits;
}

std::string orNone(const std::vector<std::string>& items) {
  return items.empty() ? "none" : fmt::to_string(fmt::join(items, ", "));
}

std::string listValues(const Graph& graph, const ValueIds& values) {
  std::vector<std::string> items;
  for (const ValueId value : values) items.push_back(printName(graph, value) + ": " + printType(graph, value));
  return orNone(items);
}

std::string countParameters(const Graph& graph) {
  int64_t count = 0;
  int64_t bytes = 0;
  const ValueIds variables = leaves(graph, kVariable);
  for (const ValueId variable : variables) {
    const Tensor& tensor = graph.value(variable).variable->value();
    count += tensor.size();
    bytes += std::ssize(tensor.bytes());
  }
  return fmt::format("{} in {} variable{} ({} bytes)", withCommas(count), variables.size(),
                     variables.size() == 1 ? "" : "s", withCommas(bytes));
}

std::string countOps(const Graph& graph) {
  std::map<std::string_view, size_t> counts;
  for (const Node& node : graph.nodes()) {
    if (!node.isLeaf()) ++counts[node.op->name];
  }
  std::vector<std::string> items;
  items.reserve(counts.size());
  for (const auto& [op, count] : counts) items.push_back(fmt::format("{} {}", count, visible(op)));
  return orNone(items);
}

Table listAllValues(const Graph& graph) {
  Table table = {{"Name", "Type", "Op", "Parameters", "Inputs"}};
  for (ValueId value = 0; value < graph.valueCount(); ++value) {
    const Node& node = graph.producer(value);
    const std::string parameters = node.is(kVariable) ? withCommas(elementCount(graph.type(value).sizes())) : "";
    table.push_back({printName(graph, value), printType(graph, value), visible(node.op->name), parameters,
                     printNames(graph, node.inputs)});
  }
  return table;
}

}  // namespace

std::string printSummary(const Model& model) {
  const Graph& graph = *model.graph;
  const Table overview = {{"Inputs", listValues(graph, graph.inputs())},
                          {"Outputs", listValues(graph, defaultOutputs(graph))},
                          {"Losses", listValues(graph, model.losses)},
                          {"Parameters", countParameters(graph)},
                          {"Ops", countOps(graph)}};
  return layOut(overview) + "\n" + layOut(listAllValues(graph));
}

}  // namespace dodiff
