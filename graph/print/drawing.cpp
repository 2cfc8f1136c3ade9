#include "graph/print/drawing.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "graph/model/sharing.h"
#include "graph/print/parts.h"

namespace dodiff {
namespace {

using Kind = Drawing::Kind;
using OpCounts = std::map<std::string, int64_t>;
/// The box that each value comes from, if it is drawn.
using Sources = std::vector<std::optional<size_t>>;

constexpr size_t kLegibleBoxes = 70;
constexpr int64_t kUnfolded = INT64_MAX;

bool isSettled(const Value& value) { return value.constant || !value.elements.empty(); }

bool isDrawn(const Graph& graph, const Node& node) {
  return !std::ranges::all_of(node.outputs, [&](ValueId output) { return isSettled(graph.value(output)); });
}

/// Whether the node only wraps its region, as a fused node does, and is no branch or loop.
bool isGroup(const Node& node) { return node.regions.size() == 1 && !node.op->traits.controlFlow; }

void countOps(const Graph& graph, const Node& node, OpCounts& counts) {
  if (!isGroup(node) && !node.isLeaf() && isDrawn(graph, node)) ++counts[node.op->name];
  for (const Region& region : node.regions) {
    for (const Node& inner : region->nodes()) countOps(*region, inner, counts);
  }
}

/// The commonest few, such as "4 mmul, 2 add".
std::string printCounts(const OpCounts& counts) {
  constexpr size_t kShown = 4;
  std::vector<std::pair<std::string, int64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater{}, [](const auto& entry) { return entry.second; });
  std::vector<std::string> items;
  for (const auto& [op, count] : sorted) items.push_back(count > 1 ? fmt::format("{} {}", count, op) : op);
  if (items.size() > kShown) {
    items.resize(kShown);
    items.emplace_back("...");
  }
  return visible(fmt::to_string(fmt::join(items, ", ")));
}

/// The first `depth` scopes of a name such as "/encoder/layer.0/MatMul". Empty if it has fewer.
std::string scopeOf(const std::string& name, int64_t depth) {
  size_t end = 0;
  for (int64_t level = 0; level < depth && end != std::string::npos; ++level) end = name.find('/', end + 1);
  return end == std::string::npos ? "" : name.substr(0, end);
}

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
    OpCounts ops;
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

  /// Outputs that come from the same box share one output box.
  void drawOutputs(const Graph& graph, const Sources& sources) {
    std::map<size_t, ValueIds> groups;
    for (const ValueId output : graph.outputs()) {
      if (sources[output]) groups[*sources[output]].push_back(output);
    }
    for (const auto& [source, outputs] : groups) {
      const std::string others = outputs.size() > 1 ? fmt::format("and {} more", outputs.size() - 1) : "";
      const size_t box = addBox({Kind::output, {printName(graph, outputs[0]), others}});
      for (const ValueId output : outputs) connect(graph, output, sources, box);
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
    countOps(graph, node, entry->second.ops);
    return entry->second.box;
  }

  Drawing::Box plainBox(const Graph& graph, const Node& node, Kind side) const {
    if (node.isLeaf()) return {node.is(kVariable) ? Kind::variable : Kind::input, {printNames(graph, node.outputs)}};
    Drawing::Box box{node.regions.empty() ? side : Kind::group, {visible(node.op->name)}};
    for (const ValueId input : node.inputs) {
      const std::optional<Tensor>& constant = graph.value(input).constant;
      if (constant && constant->rank() == 0) box.lines[0] += fmt::format(" {:.4g}", constant->item<double>());
    }
    if (!hasDetails_ && !node.regions.empty()) {
      OpCounts ops;
      countOps(graph, node, ops);
      box.lines.push_back(printCounts(ops));
    }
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
  constexpr int64_t kDeepest = 8;
  if (Drawing detailed = Painter(view, depth.value_or(kUnfolded), Details::shown).drawing;
      detailed.boxes.size() <= kLegibleBoxes) {
    return detailed;
  }
  Drawing drawing = Painter(view, depth.value_or(kUnfolded), Details::hidden).drawing;
  for (int64_t fewer = kDeepest; !depth && fewer > 0 && drawing.boxes.size() > kLegibleBoxes; --fewer) {
    drawing = Painter(view, fewer, Details::hidden).drawing;
  }
  return drawing;
}

}  // namespace dodiff
