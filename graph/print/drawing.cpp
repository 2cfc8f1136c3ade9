#include "graph/print/drawing.h"

#include <algorithm>

#include "graph/model/sharing.h"
#include "graph/print/folded_drawing.h"
#include "graph/print/labels.h"
#include "graph/print/parts.h"
#include "graph/print/terminals.h"

namespace dodiff {
namespace {

using Kind = Drawing::Kind;
/// The box that each value comes from, if it is drawn.
using Sources = std::vector<std::optional<size_t>>;

constexpr size_t kLegibleBoxes = 70;
/// Fewer inputs or outputs are drawn one by one.
constexpr size_t kFewestTerminals = 8;
constexpr int64_t kUnfolded = INT64_MAX;

/// With details, regions are drawn node by node, and variables have boxes of their own.
enum class Details : uint8_t { hidden, shown };

class Painter {
 public:
  Painter(const View& view, int64_t depth, Details details)
      : note_(view.note), depth_(depth), hasDetails_(details == Details::shown) {
    const Sources sources = draw(view, {});
    drawOutputs(view.graph, sources);
    for (const auto& [key, fold] : folds_) drawing.boxes[fold.box].lines.push_back(printCounts(fold.ops));
  }

  Drawing drawing;

 private:
  struct Fold {
    size_t box;
    std::vector<std::string> ops;
  };

  size_t addBox(Drawing::Box box) {
    drawing.boxes.push_back(std::move(box));
    return drawing.boxes.size() - 1;
  }

  void connect(const Graph& graph, ValueId value, const Sources& sources, size_t reader) {
    if (sources[value] && *sources[value] != reader) {
      drawing.arrows[{*sources[value], reader}].insert(printType(graph, value));
    }
  }

  void drawOutputs(const Graph& graph, const Sources& sources) {
    for (const ValueId output : graph.outputs()) {
      if (sources[output]) connect(graph, output, sources, addBox({Kind::output, {printName(graph, output)}}));
    }
  }

  /// The graph's placeholders stand for `arguments`, if there are any.
  Sources draw(const View& view, const Sources& arguments) {
    const Graph& graph = view.graph;
    Sources sources(graph.valueCount());
    for (size_t i = 0; i < arguments.size(); ++i) sources[graph.inputs()[i]] = arguments[i];
    for (NodeId id = 0; id < graph.nodes().size(); ++id) {
      const Node& node = graph.node(id);
      const bool isLeftOut = node.is(kVariable) ? !hasDetails_ : node.is(kPlaceholder) && !arguments.empty();
      if (isLeftOut || !view.shows(id) || !isDrawn(graph, node)) continue;
      if (isIdentity(node)) {
        sources[node.outputs[0]] = sources[node.inputs[0]];
        continue;
      }
      if (hasDetails_ && isGroup(node) && node.regions[0]->inputs().size() == node.inputs.size()) {
        drawGroup(node, sources);
        continue;
      }
      const size_t box = boxFor(graph, node);
      for (const ValueId input : node.inputs) connect(graph, input, sources, box);
      for (const ValueId output : node.outputs) sources[output] = box;
      for (size_t i = 0; hasDetails_ && i < node.regions.size(); ++i) {
        const Graph& region = *node.regions[i];
        const Sources inner = drawFramed(region, {}, {visible(node.op->name)});
        for (const ValueId output : region.outputs()) connect(region, output, inner, box);
      }
    }
    return sources;
  }

  void drawGroup(const Node& node, Sources& sources) {
    Sources arguments;
    for (const ValueId input : node.inputs) arguments.push_back(sources[input]);
    std::vector<std::string> title = {visible(node.op->name)};
    if (note_) title.push_back(visible(note_(node)));
    const Graph& region = *node.regions[0];
    const Sources inner = drawFramed(region, arguments, title);
    for (size_t i = 0; i < node.outputs.size(); ++i) sources[node.outputs[i]] = inner[region.outputs()[i]];
  }

  Sources drawFramed(const Graph& region, const Sources& arguments, const std::vector<std::string>& title) {
    const size_t frame = drawing.frames.size();
    drawing.frames.push_back({drawing.boxes.size(), 0, title});
    const ScopedValue whole(depth_, kUnfolded);
    Sources sources = draw({region}, arguments);
    drawing.frames[frame].end = drawing.boxes.size();
    return sources;
  }

  size_t boxFor(const Graph& graph, const Node& node) {
    const Origin origin = graph.originOf(node);
    const Kind side = origin.gradient ? Kind::gradient : Kind::forward;
    const std::string scope = node.is(kPlaceholder) ? "" : scopeOf(origin.source, depth_);
    if (scope.empty()) return addBox(plainBox(graph, node, side));
    const auto [entry, isNew] = folds_.try_emplace({scope, side}, drawing.boxes.size());
    if (isNew) addBox({side, {(origin.gradient ? "gradient of " : "") + visible(scope)}, true});
    std::ranges::move(opsOf(graph, node), std::back_inserter(entry->second.ops));
    return entry->second.box;
  }

  Drawing::Box plainBox(const Graph& graph, const Node& node, Kind side) const {
    if (node.isLeaf()) return {node.is(kVariable) ? Kind::variable : Kind::input, {printNames(graph, node.outputs)}};
    Drawing::Box box{node.regions.empty() ? side : Kind::group, {printOp(graph, node)}};
    if (!hasDetails_ && !node.regions.empty()) box.lines.push_back(printCounts(opsOf(graph, node)));
    if (graph.names().isChosen(node.outputs[0])) box.lines.push_back(printName(graph, node.outputs[0]));
    if (note_) box.lines.push_back(visible(note_(node)));
    return box;
  }

  NodeNote note_;
  int64_t depth_;
  bool hasDetails_;
  std::map<std::pair<std::string, Kind>, Fold> folds_;
};

}  // namespace

Drawing Drawing::of(const View& view, std::optional<int64_t> depth) {
  Drawing drawing = Painter(view, depth.value_or(kUnfolded), Details::shown).drawing;
  if (drawing.boxes.size() > kLegibleBoxes) {
    if (!depth) return foldedDrawing(view);
    drawing = Painter(view, *depth, Details::hidden).drawing;
  }
  if (depth != 0) mergeTerminals(drawing, kFewestTerminals);
  return drawing;
}

}  // namespace dodiff
