#pragma once

// The text in the boxes and frames of a folded drawing. Where the copies of a repeat differ in it, `*` stands for that.

#include "graph/print/drawing.h"
#include "graph/print/folding.h"

namespace dodiff {

class Captions {
 public:
  Captions(const Folding& folding, const NodeNote& note);

  /// With its ops, and the name and sizes of its largest weight.
  Drawing::Box box(size_t box) const;
  /// Such as "encoder.layer.* ×6".
  std::string title(size_t repeat) const;

 private:
  using Text = std::function<std::string(const Flowchart::Vertex&)>;

  std::string patternOf(size_t original, const Text& text) const;
  std::string moduleOf(size_t original) const;
  std::string commonScope(size_t box) const;
  std::vector<std::string> linesOf(size_t box) const;
  std::vector<std::string> opLines(size_t box) const;
  std::string nameLine(size_t box) const;

  const Folding& folding_;
  const Flowchart& flow_;
  const NodeNote& note_;
  /// For each original, itself and its copies.
  std::vector<std::vector<size_t>> copies_;
  /// For each repeat, what the names of all its weights begin with, up to the `*`. May be empty.
  std::vector<std::string> stems_;
};

}  // namespace dodiff
