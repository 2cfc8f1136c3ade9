#include "graph/print/folded_drawing.h"

#include <algorithm>

#include <fmt/format.h>

#include "graph/print/folded_painter.h"
#include "graph/print/labels.h"
#include "graph/print/layer_order.h"
#include "graph/print/parts.h"
#include "graph/print/terminals.h"
#include "graph/support/lists.h"

namespace dodiff {
namespace {

using Kind = Drawing::Kind;

/// Up to this many boxes, each op keeps its own.
constexpr size_t kFewBoxes = 30;
/// Beyond this many, a drawing is hard to follow, and Graphviz gets slow.
constexpr size_t kMostBoxes = 150;
/// What a branch or a loop's body needs to be worth opening.
constexpr size_t kBoxesOfRegion = 20;

bool fits(const Drawing& drawing, size_t boxes) {
  return drawing.boxes.size() <= boxes && drawing.arrows.size() <= 2 * boxes;
}

/// Finds the finest folding whose drawing fits into a number of boxes.
class Folder {
 public:
  Folder(const Flowchart& flow, const NodeNote& note, size_t budget) : flow_(flow), note_(note), budget_(budget) {}

  Folding folding() const {
    Folding folding(flow_, findRepeats(flow_));
    if (fits(drawingOf(folding), std::min(kFewBoxes, budget_))) return folding;
    folding.mergeChains();
    folding.mergeGradients();
    if (fits(drawingOf(folding), budget_)) return folding;
    const Folding plain(flow_, largestOf(folding.repeats()));
    if (const std::optional<Folding> scoped = byScopes(plain)) return *scoped;
    return byRuns(plain);
  }

  Drawing drawingOf(const Folding& folding) const {
    Drawing drawing = FoldedPainter(folding, note_).drawing;
    mergeTerminals(drawing, 2);
    return drawing;
  }

 private:
  /// Ops are not merged across a frame, so there can be only a few. An inner repeat saves less than the one around it.
  std::vector<Repeat> largestOf(std::vector<Repeat> repeats) const {
    const size_t most = budget_ / 10;
    std::vector<size_t> savings = mapped(repeats, [](const Repeat& repeat) { return repeat.savings(); });
    std::ranges::sort(savings, std::greater{});
    const size_t tooLittle = std::max(flow_.vertices.size() / budget_, most < savings.size() ? savings[most] : 0);
    std::erase_if(repeats, [&](const Repeat& repeat) { return repeat.savings() <= tooLittle; });
    return repeats;
  }

  /// Nothing if the scopes leave too many boxes, or too few to tell anything.
  std::optional<Folding> byScopes(const Folding& plain) const {
    constexpr int64_t kDeepest = 8;
    for (int64_t depth = kDeepest; depth > 0; --depth) {
      Folding folding = plain;
      folding.mergeScopes(depth);
      const Drawing drawing = drawingOf(folding);
      if (fits(drawing, budget_ / 2)) return fits(drawing, budget_ / 15) ? std::nullopt : std::optional(folding);
    }
    return std::nullopt;
  }

  Folding byRuns(const Folding& plain) const {
    for (size_t length = 2;; length += length / 2) {
      Folding folding = plain;
      folding.mergeRuns(length);
      if (length > flow_.vertices.size() || fits(drawingOf(folding), budget_ / 3)) return folding;
    }
  }

  const Flowchart& flow_;
  const NodeNote& note_;
  size_t budget_;
};

/// Adds a region's drawing in a frame. Its outputs lead to the box of its node.
void addRegion(Drawing& drawing, const Drawing& region, const std::string& title, size_t owner) {
  const size_t offset = drawing.boxes.size();
  const auto isOutput = [](const Drawing::Box& box) { return box.kind == Kind::output; };
  std::vector<size_t> indices;
  for (const Drawing::Box& box : region.boxes) {
    indices.push_back(isOutput(box) ? owner : drawing.boxes.size());
    if (!isOutput(box)) drawing.boxes.push_back(box);
  }
  drawing.frames.push_back({offset, drawing.boxes.size(), {title}});
  for (const auto& [begin, end, lines, isRepeat] : region.frames) {
    if (begin < end) drawing.frames.push_back({indices[begin], indices[end - 1] + 1, lines, isRepeat});
  }
  for (const auto& [ends, types] : region.arrows)
    drawing.arrows[{indices[ends.first], indices[ends.second]}].insert(types.begin(), types.end());
  for (const auto& [from, to] : region.carried) drawing.carried.emplace(indices[from], indices[to]);
}

/// The branches and loops share what the graph around them leaves of the budget.
Drawing drawWithin(Flowchart unordered, const NodeNote& note, size_t budget) {
  const Flowchart flow = inLayerOrder(std::move(unordered));
  const Folder folder(flow, note, budget);
  const Folding folding = folder.folding();
  std::vector<std::pair<size_t, size_t>> regions;
  for (size_t vertex = 0; vertex < flow.vertices.size(); ++vertex) {
    const Node& node = *flow.vertices[vertex].node;
    if (isGroup(node) || folding.original(vertex) != vertex) continue;
    for (size_t i = 0; i < node.regions.size(); ++i) regions.emplace_back(vertex, i);
  }
  const size_t left = budget - std::min(budget, folder.drawingOf(folding).boxes.size());
  if (left < regions.size() * kBoxesOfRegion) regions.clear();

  FoldedPainter painter(folding, note);
  for (const auto& [vertex, index] : regions) {
    const Node& node = *flow.vertices[vertex].node;
    const Graph& region = *node.regions[index];
    const Drawing inner = drawWithin(Flowchart({region}, flow.argumentsOf(node, region)), note, left / regions.size());
    const std::string place = node.regions.size() > 1 ? fmt::format(" ({} of {})", index + 1, node.regions.size()) : "";
    addRegion(painter.drawing, inner, visible(node.op->name) + place, painter.indexOf(vertex));
  }
  mergeTerminals(painter.drawing, 2);
  return painter.drawing;
}

}  // namespace

Drawing foldedDrawing(const View& view) { return drawWithin(Flowchart(view), view.note, kMostBoxes); }

}  // namespace dodiff
