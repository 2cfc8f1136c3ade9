#include <fmt/format.h>

#include "graph/print.h"
#include "graph/print_parts.h"

namespace dodiff {
namespace {

constexpr std::string_view kPreamble = R"(digraph {
node [shape=box, style="filled,rounded", fontname=Helvetica, fontsize=11];
edge [fontname=Helvetica, fontsize=9, color=gray40];
)";

/// A quoted string that Graphviz shows as these lines, reading no escape or entity in them.
std::string label(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (!text.empty() && !line.empty()) text += "\\n";
    for (const char c : line) {
      if (c == '"' || c == '\\') text += '\\';
      text += c;
      if (c == '&') text += "amp;";
    }
  }
  return '"' + text + '"';
}

std::string_view colourOf(const Node& node) {
  if (node.is(kPlaceholder)) return "#d5ecd4";
  if (node.is(kVariable)) return "#fdf0c2";
  if (node.is(kConstant)) return "#eeeeee";
  if (!node.regions.empty()) return "#e3d7f4";
  return node.origin.gradient ? "#fadbd2" : "#d6e6f7";
}

/// Writes one graph. Its DOT identifiers begin with a prefix that no other region has, and hold no user's text.
class DotWriter {
 public:
  DotWriter(std::string& text, const Graph& graph, const NodeNote& note, std::string prefix)
      : text_(&text), graph_(&graph), note_(&note), prefix_(std::move(prefix)) {}

  void write() const {
    for (NodeId id = 0; id < graph_->nodes().size(); ++id) {
      writeNode(id);
      for (const ValueId input : graph_->node(id).inputs) writeEdge(input, idOf(id));
      for (size_t i = 0; i < graph_->node(id).regions.size(); ++i) writeRegion(id, i);
    }
    if (graph_->outputs().empty()) return;
    *text_ += fmt::format("{} [label=return, shape=oval, fillcolor=white];\n", returnId());
    for (const ValueId output : graph_->outputs()) writeEdge(output, returnId());
  }

 private:
  std::string idOf(NodeId id) const { return fmt::format("{}n{}", prefix_, id); }
  std::string returnId() const { return prefix_ + "out"; }

  void writeNode(NodeId id) const {
    const Node& node = graph_->node(id);
    std::vector<std::string> lines = printRemarks(node, *note_);
    lines.insert(lines.begin(),
                 {visible(node.op->name), printNames(*graph_, node.outputs), printSettings(*graph_, node)});
    *text_ += fmt::format("{} [label={}, fillcolor={:?}];\n", idOf(id), label(lines), colourOf(node));
  }

  void writeEdge(ValueId value, const std::string& reader) const {
    const bool hasSiblings = graph_->producer(value).outputs.size() > 1;
    const std::string text = label({hasSiblings ? printName(*graph_, value) : "", printType(*graph_, value)});
    *text_ += fmt::format("{} -> {} [label={}];\n", idOf(graph_->value(value).producer), reader, text);
  }

  void writeRegion(NodeId owner, size_t index) const {
    const Graph& region = *graph_->node(owner).regions[index];
    const DotWriter inner(*text_, region, *note_, fmt::format("{}r{}", idOf(owner), index));
    *text_ += fmt::format("subgraph cluster_{} {{\nstyle=\"dashed,rounded\";\n", inner.prefix_);
    inner.write();
    *text_ += "}\n";
    if (!region.outputs().empty()) *text_ += fmt::format("{} -> {} [style=dashed];\n", inner.returnId(), idOf(owner));
  }

  std::string* text_;
  const Graph* graph_;
  const NodeNote* note_;
  std::string prefix_;
};

}  // namespace

std::string printDot(const Graph& graph, const NodeNote& note) {
  std::string text(kPreamble);
  DotWriter(text, graph, note, "").write();
  return text + "}\n";
}

}  // namespace dodiff
