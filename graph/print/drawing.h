#pragma once

// What a picture of a graph shows. Constants and arithmetic on sizes are left out, and so are variables and the insides
// of regions unless the picture is small. A name scope may be folded into one box.

#include <map>
#include <set>

#include "graph/print/print.h"

namespace dodiff {

struct Drawing {
  enum class Kind : uint8_t { input, variable, forward, gradient, group, output };

  struct Box {
    Kind kind;
    /// The first is its title.
    std::vector<std::string> lines;
    /// Whether it stands for the nodes of a whole scope.
    bool isFolded = false;
  };

  /// Lies around the boxes from `begin` up to `end`. Frames nest, and the outer one comes first.
  struct Frame {
    size_t begin;
    size_t end;
    std::vector<std::string> lines;
  };

  /// Scopes are folded from `depth` on; by default, from the greatest one at which the picture stays legible.
  static Drawing of(const View& view, std::optional<int64_t> depth);

  std::vector<Box> boxes;
  std::vector<Frame> frames;
  /// The types of what flows from one box to another.
  std::map<std::pair<size_t, size_t>, std::set<std::string>> arrows;
};

}  // namespace dodiff
