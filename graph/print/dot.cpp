// Identifiers hold no user's text, and labels show it as it is.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "graph/print/drawing.h"

namespace dodiff {
namespace {

constexpr std::string_view kPreamble = R"(digraph {
graph [fontname=Helvetica, fontsize=10, ranksep=0.25, nodesep=0.2, labelloc=t, labeljust=l, newrank=true];
node [shape=box, style="filled,rounded", color=gray50, fontname=Helvetica, fontsize=11, height=0.3, width=0.5];
edge [fontname=Helvetica, fontsize=8, color=gray50, fontcolor=gray30, arrowsize=0.6];
)";

/// In the order of `Drawing::Kind`.
constexpr std::array kColours = {"#d5ecd4", "#fdf0c2", "#d6e6f7", "#fadbd2", "#e3d7f4", "#ffffff", "#808080"};

constexpr std::string_view kRegionStyle = R"(color="#9673c9"; fillcolor="#f4effb"; fontsize=10)";
constexpr std::string_view kRepeatStyle = R"(color=gray40; fillcolor="#f5f5f5"; fontsize=16)";

/// A quoted string that Graphviz shows as these lines, reading no escape or entity in them.
std::string label(const auto& lines, std::string_view lineEnd = "\\n") {
  std::string text;
  for (const std::string& line : lines) {
    for (const char c : line) {
      if (c == '"' || c == '\\') text += '\\';
      text += c;
      if (c == '&') text += "amp;";
    }
    if (!line.empty()) text += lineEnd;
  }
  return '"' + text + '"';
}

std::string_view shapeOf(const Drawing::Box& box) {
  if (box.kind == Drawing::Kind::junction) return ", shape=point, width=0.07, height=0.07";
  return box.isFolded ? ", shape=box3d, style=filled" : "";
}

std::string printBoxes(const Drawing& drawing, const std::string& prefix) {
  std::string text;
  std::vector<size_t> ends;
  auto frame = drawing.frames.begin();
  for (size_t id = 0; id < drawing.boxes.size(); ++id) {
    for (; frame != drawing.frames.end() && frame->begin == id; ++frame) {
      if (frame->end == id) continue;
      text += fmt::format("subgraph cluster_{}_{} {{\n", prefix, frame - drawing.frames.begin());
      text += fmt::format("label={}; style=\"filled,rounded\"; {};\n", label(frame->lines, "\\l"),
                          frame->isRepeat ? kRepeatStyle : kRegionStyle);
      ends.push_back(frame->end);
    }
    const Drawing::Box& box = drawing.boxes[id];
    text += fmt::format("{}_{} [label={}, fillcolor={:?}{}];\n", prefix, id, label(box.lines),
                        kColours.at(static_cast<size_t>(box.kind)), shapeOf(box));
    for (; !ends.empty() && ends.back() == id + 1; ends.pop_back()) text += "}\n";
  }
  return text;
}

/// The types that label an edge. An edge within a region gets none, since they would crowd the picture.
std::set<std::string> captionOf(const Drawing& drawing, Drawing::Ends ends, const std::set<std::string>& types) {
  constexpr size_t kMostTypes = 2;
  const auto holdsBoth = [&](const Drawing::Frame& frame) {
    return frame.begin <= std::min(ends.first, ends.second) && std::max(ends.first, ends.second) < frame.end;
  };
  const auto innermost = std::ranges::find_if(drawing.frames.rbegin(), drawing.frames.rend(), holdsBoth);
  if (innermost != drawing.frames.rend() && !innermost->isRepeat) return {};
  return types.size() > kMostTypes ? std::set{fmt::format("{} types", types.size())} : types;
}

}  // namespace

std::string printDot(std::span<const View> views, std::optional<int64_t> depth) {
  std::string text(kPreamble);
  for (size_t stage = 0; const View& view : views) {
    const Drawing drawing = Drawing::of(view, depth);
    const std::string prefix = fmt::format("n{}", stage++);
    text += fmt::format("subgraph cluster_{} {{\nlabel={}; color={};\n", prefix, label(view.heading, "\\l"),
                        views.size() > 1 ? "gray" : "white");
    text += printBoxes(drawing, prefix);
    for (const auto& [ends, types] : drawing.arrows) {
      text += fmt::format("{0}_{1} -> {0}_{2} [label={3}];\n", prefix, ends.first, ends.second,
                          label(captionOf(drawing, ends, types)));
    }
    for (const auto& [from, to] : drawing.carried)
      text += fmt::format("{0}_{1} -> {0}_{2} [style=dashed, constraint=false];\n", prefix, from, to);
    text += "}\n";
  }
  return text + "}\n";
}

}  // namespace dodiff
