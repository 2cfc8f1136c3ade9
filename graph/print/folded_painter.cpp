#include "graph/print/folded_painter.h"

#include <algorithm>

#include "graph/print/captions.h"
#include "graph/print/parts.h"

namespace dodiff {

FoldedPainter::FoldedPainter(const Folding& folding, const NodeNote& note) : folding_(folding), flow_(folding.flow()) {
  drawBoxes(note);
  for (size_t vertex = 0; vertex < flow_.vertices.size(); ++vertex) {
    for (size_t i = 0; i < flow_.vertices[vertex].operands.size(); ++i) drawOperand(vertex, i);
  }
  drawCarriedValues();
  drawSavedValues();
  for (const auto& [source, value] : flow_.outputs) {
    drawing.arrows[{indexOf(source), drawing.boxes.size()}].insert(printType(*flow_.graph, value));
    drawing.boxes.push_back({Drawing::Kind::output, {printName(*flow_.graph, value)}});
  }
}

void FoldedPainter::drawBoxes(const NodeNote& note) {
  const Captions captions(folding_, note);
  const std::vector<Repeat>& repeats = folding_.repeats();
  for (size_t vertex = 0; vertex < flow_.vertices.size(); ++vertex) {
    for (size_t next = drawing.frames.size(); next < repeats.size() && repeats[next].begin == vertex; ++next) {
      drawing.frames.push_back({drawing.boxes.size(), 0, {captions.title(next)}, true});
      drawJunctions(next);
    }
    indices_.push_back(drawing.boxes.size());
    if (!folding_.members(vertex).empty()) drawing.boxes.push_back(captions.box(vertex));
  }
  // A repeat's last vertex is a copy, and has no box.
  for (size_t i = 0; i < repeats.size(); ++i) drawing.frames[i].end = indices_[repeats[i].end() - 1];
}

/// What several boxes take from the copy before enters the frame once. A residual connection would otherwise seem to
/// bypass all copies.
void FoldedPainter::drawJunctions(size_t repeat) {
  const Repeat& copies = folding_.repeats()[repeat];
  std::map<ValueId, std::set<Operand>> readers;
  for (size_t vertex = copies.begin + copies.period; vertex < copies.begin + (2 * copies.period); ++vertex) {
    for (size_t i = 0; const auto& [source, value] : flow_.vertices[vertex].operands) {
      if (folding_.carrierOf(source, vertex) == repeat) readers[value].emplace(folding_.original(vertex), i);
      ++i;
    }
  }
  for (const auto& [value, operands] : readers) {
    std::set<size_t> boxes;
    for (const Operand& operand : operands) boxes.insert(folding_.boxOf(operand.first));
    if (boxes.size() == 1) continue;
    for (const Operand& operand : operands) junctions_[operand] = drawing.boxes.size();
    drawing.boxes.push_back({Drawing::Kind::junction, {""}});
  }
}

void FoldedPainter::drawOperand(size_t vertex, size_t index) {
  const auto& [source, value] = flow_.vertices[vertex].operands[index];
  const std::optional<size_t> carrier = folding_.carrierOf(source, vertex);
  Drawing::Ends ends(indexOf(source), indexOf(vertex));
  if (!carrier && ends.first == ends.second) return;
  if (const auto junction = junctions_.find({folding_.original(vertex), index}); junction != junctions_.end()) {
    drawing.arrows.try_emplace({junction->second, ends.second});
    ends.second = junction->second;
  }
  if (carrier) {
    carried_[*carrier].insert(ends);
  } else {
    const bool isSaved = flow_.isGradient(vertex) && !flow_.isGradient(source);
    (isSaved ? saved_ : drawing.arrows)[ends].insert(printType(*flow_.graph, value));
  }
}

/// That a layer hands on its one result goes without saying.
void FoldedPainter::drawCarriedValues() {
  for (const auto& [repeat, arrows] : carried_) {
    if (arrows.begin()->first != arrows.rbegin()->first) drawing.carried.insert(arrows.begin(), arrows.end());
  }
}

/// Many such arrows would hide the rest. Only those to the start of the backward pass are drawn then.
void FoldedPainter::drawSavedValues() {
  constexpr size_t kMostArrows = 6;
  if (saved_.size() > kMostArrows) {
    const auto start = static_cast<size_t>(
        std::ranges::find(drawing.boxes, Drawing::Kind::gradient, &Drawing::Box::kind) - drawing.boxes.begin());
    std::erase_if(saved_, [&](const auto& arrow) { return arrow.first.second != start; });
  }
  drawing.arrows.merge(saved_);
}

}  // namespace dodiff
