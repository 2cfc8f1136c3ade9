#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include "graph/model/sharing.h"
#include "graph/print/parts.h"
#include "graph/print/print.h"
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

/// Lines that begin with a title, or with as many spaces. There are none without items.
void addWrapped(std::vector<std::string>& lines, std::string_view title, const std::vector<std::string>& items) {
  constexpr size_t kWidth = 110;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) lines.back() += ',';
    if (i == 0 || lines.back().size() + items[i].size() > kWidth)
      lines.push_back(fmt::format("{:11}", i == 0 ? title : ""));
    lines.back() += ' ' + visible(items[i]);
  }
}

std::vector<std::string> listValues(const Graph& graph, const ValueIds& values) {
  std::vector<std::string> items;
  for (const ValueId value : values) items.push_back(printName(graph, value) + ": " + printType(graph, value));
  return items;
}

std::vector<std::string> metadataLines(const Annotations& annotations) {
  std::vector<std::string> lines;
  const auto add = [&](std::string_view title, const std::string& text) {
    if (!text.empty()) addWrapped(lines, title, {text});
  };
  const auto unlessZero = [](int64_t number) { return number == 0 ? "" : std::to_string(number); };
  add("Name", annotations.graph.name);
  add("Domain", annotations.domain);
  add("Version", unlessZero(annotations.version));
  add("Description", annotations.model.description);
  for (const auto& [key, value] : annotations.model.properties) add("Metadata", fmt::format("{}={}", key, value));
  add("Opset", unlessZero(annotations.opset));
  return lines;
}

Table listAllValues(const Graph& graph) {
  Table table = {{"Name", "Type", "Op", "Parameters", "Inputs"}};
  for (ValueId value = 0; value < graph.valueCount(); ++value) {
    const Node& node = graph.producer(value);
    const std::string parameters = node.is(kVariable) ? withCommas(elementCount(graph.type(value).sizes())) : "";
    table.push_back({printName(graph, value), printType(graph, value), visible(node.op->name), parameters,
                     node.isLeaf() ? printAliases(graph, value) : printNames(graph, node.inputs)});
  }
  return table;
}

}  // namespace

Overview::Overview(const Model& model)
    : inputs(listValues(*model.graph, model.graph->inputs())),
      outputs(listValues(*model.graph, defaultOutputs(*model.graph))),
      losses(listValues(*model.graph, model.losses)),
      metadata(metadataLines(model.annotations)) {
  for (const Node& node : model.graph->nodes()) {
    if (!node.isLeaf()) ++ops[node.op->name];
    if (!node.is(kVariable)) continue;
    const Type& type = model.graph->type(node.outputs[0]);
    ++variables;
    parameters += elementCount(type.sizes());
    bytes += elementCount(type.sizes()) * static_cast<int64_t>(byteSize(type.dtype));
  }
  for (const auto& [variable, readers] : sharedVariables(*model.graph)) {
    shared.push_back(fmt::format("{} by {} nodes", printName(*model.graph, variable), readers));
  }
  for (const auto& [alias, source] : separatedAliases(*model.graph)) {
    separated.push_back(fmt::format("{} from {}", printName(*model.graph, alias), printName(*model.graph, source)));
  }
}

std::vector<std::string> Overview::lines() const {
  std::vector<std::string> counts;
  for (const auto& [op, count] : ops) counts.push_back(fmt::format("{} {}", count, op));
  const std::string weights = fmt::format("{} in {} variable{} ({} bytes)", withCommas(parameters), variables,
                                          variables == 1 ? "" : "s", withCommas(bytes));
  std::vector<std::string> lines;
  addWrapped(lines, "Inputs", inputs);
  addWrapped(lines, "Outputs", outputs);
  addWrapped(lines, "Losses", losses);
  if (variables > 0) addWrapped(lines, "Parameters", {weights});
  addWrapped(lines, "Shared", shared);
  addWrapped(lines, "Separated", separated);
  addWrapped(lines, "Ops", counts);
  lines.insert(lines.end(), metadata.begin(), metadata.end());
  return lines;
}

std::string printSummary(const Model& model) {
  return fmt::format("{}\n\n{}", fmt::join(Overview(model).lines(), "\n"), layOut(listAllValues(*model.graph)));
}

}  // namespace dodiff
