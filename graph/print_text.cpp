#include <fmt/ranges.h>

#include "graph/print.h"
#include "graph/print_parts.h"

namespace dodiff {
namespace {

std::string printResults(const Graph& graph, const Node& node) {
  std::string text;
  for (const ValueId output : node.outputs) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", printName(graph, output), printType(graph, output));
  }
  return text;
}

std::string printCall(const Graph& graph, const Node& node) {
  std::string arguments = printNames(graph, node.inputs);
  const std::string settings = printSettings(graph, node);
  arguments += arguments.empty() || settings.empty() ? settings : ", " + settings;
  return visible(node.op->name) + (arguments.empty() ? "" : "(" + arguments + ")");
}

void appendGraph(std::string& text, const Graph& graph, const NodeNote& note, const std::string& indent) {
  for (const Node& node : graph.nodes()) {
    text += indent + printResults(graph, node) + " = " + printCall(graph, node) + (node.regions.empty() ? "" : " {");
    const std::vector<std::string> remarks = printRemarks(node, note);
    text += remarks.empty() ? "\n" : fmt::format("  # {}\n", fmt::join(remarks, "; "));
    for (const Region& region : node.regions) {
      appendGraph(text, *region, note, indent + "  ");
      text += indent + (&region == &node.regions.back() ? "}\n" : "} {\n");
    }
  }
  if (!graph.outputs().empty()) text += indent + "return " + printNames(graph, graph.outputs()) + "\n";
}

}  // namespace

std::string printText(const Graph& graph, const NodeNote& note) {
  std::string text;
  appendGraph(text, graph, note, "");
  return text;
}

}  // namespace dodiff
