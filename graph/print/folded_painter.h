#pragma once

#include "graph/print/drawing.h"
#include "graph/print/folding.h"

namespace dodiff {

/// Turns a folding into boxes, frames and arrows. Each input and output has a box of its own.
class FoldedPainter {
 public:
  FoldedPainter(const Folding& folding, const NodeNote& note);

  /// That of the vertex's box in the drawing.
  size_t indexOf(size_t vertex) const { return indices_[folding_.boxOf(vertex)]; }

  Drawing drawing;

 private:
  /// An original vertex, and the index of one of its operands.
  using Operand = std::pair<size_t, size_t>;

  void drawBoxes(const NodeNote& note);
  void drawJunctions(size_t repeat);
  void drawOperand(size_t vertex, size_t index);
  void drawCarriedValues();
  void drawSavedValues();

  const Folding& folding_;
  const Flowchart& flow_;
  std::vector<size_t> indices_;
  /// The junction that an operand passes through, if it does.
  std::map<Operand, size_t> junctions_;
  /// For each repeat, the arrows from one copy to the next.
  std::map<size_t, std::set<Drawing::Ends>> carried_;
  /// The arrows from the forward to the backward pass.
  std::map<Drawing::Ends, std::set<std::string>> saved_;
};

}  // namespace dodiff
