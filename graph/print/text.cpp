#include <fmt/ranges.h>

#include "graph/print/parts.h"
#include "graph/print/print.h"

namespace dodiff {
namespace {

/// The codes that terminals know them by.
enum class Style : uint8_t {
  bold = 1,
  faint = 2,
  red = 31,
  green = 32,
  yellow = 33,
  blue = 34,
  purple = 35,
  cyan = 36
};

Style styleOf(const Node& node) {
  if (node.isLeaf()) return node.is(kPlaceholder) ? Style::green : (node.is(kVariable) ? Style::yellow : Style::faint);
  if (!node.regions.empty()) return Style::purple;
  return node.origin.gradient ? Style::red : Style::blue;
}

class Listing {
 public:
  explicit Listing(Colours colours) : colours_(colours) {}

  void add(const View& view, const std::string& indent) {
    for (const std::string& line : view.heading) text += styled(Style::faint, "# " + line) + '\n';
    for (NodeId id = 0; id < view.graph.nodes().size(); ++id) {
      if (view.shows(id)) addNode(view, view.graph.node(id), indent);
    }
    if (view.graph.outputs().empty() || !view.shown.empty()) return;
    text += indent + styled(Style::bold, "return ") + printNames(view.graph, view.graph.outputs()) + '\n';
  }

  std::string text;

 private:
  std::string styled(Style style, const std::string& words) const {
    return colours_ == Colours::none ? words : fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(style), words);
  }

  void addNode(const View& view, const Node& node, const std::string& indent) {
    std::vector<std::string> results;
    for (const ValueId output : node.outputs) {
      results.push_back(printName(view.graph, output) + ": " + styled(Style::cyan, printType(view.graph, output)));
    }
    std::string arguments = printNames(view.graph, node.inputs);
    const std::string settings = printSettings(view.graph, node);
    arguments += arguments.empty() || settings.empty() ? settings : ", " + settings;
    text += fmt::format("{}{} = {}", indent, fmt::join(results, ", "), styled(styleOf(node), visible(node.op->name)));
    if (!arguments.empty()) text += '(' + arguments + ')';
    if (!node.regions.empty()) text += " {";
    std::vector<std::string> remarks = printRemarks(node, view.note);
    if (const std::string aliases = printAliases(view.graph, node.outputs[0]); !aliases.empty())
      remarks.push_back(aliases);
    if (!remarks.empty()) {
      text += styled(Style::faint, fmt::format("  # {}", fmt::join(remarks, "; ")));
    }
    text += '\n';
    for (const Region& region : node.regions) {
      add({*region, view.note ? NodeNote(std::cref(view.note)) : nullptr}, indent + "  ");
      text += indent + (&region == &node.regions.back() ? "}\n" : "} {\n");
    }
  }

  Colours colours_;
};

}  // namespace

std::string printText(const View& view, Colours colours) {
  Listing listing(colours);
  listing.add(view, "");
  return listing.text;
}

}  // namespace dodiff
