#pragma once

// What a picture of a graph shows. Constants and arithmetic on sizes are left out, and so are variables and the insides
// of fused groups unless the picture is small. A large one shows repeated layers once, and several ops in a box.

#include <map>
#include <set>

#include "graph/print/print.h"

namespace dodiff {

struct Drawing {
  /// At a junction, a value enters a repeated layer.
  enum class Kind : uint8_t { input, variable, forward, gradient, group, output, junction };

  struct Box {
    Kind kind;
    /// The first is its title.
    std::vector<std::string> lines;
    /// Whether it stands for more nodes than it names.
    bool isFolded = false;
  };

  /// Lies around the boxes from `begin` up to `end`. Frames nest, and the outer one comes first.
  struct Frame {
    size_t begin;
    size_t end;
    std::vector<std::string> lines;
    /// Whether it holds one copy of a repeated layer. Otherwise it holds a region.
    bool isRepeat = false;
  };

  /// The boxes that an arrow leads from and to.
  using Ends = std::pair<size_t, size_t>;

  /// With a `depth`, the scopes of that depth are folded and no other ops. By default, as many as legibility needs.
  static Drawing of(const View& view, std::optional<int64_t> depth);

  std::vector<Box> boxes;
  std::vector<Frame> frames;
  /// The types of what flows from one box to another.
  std::map<Ends, std::set<std::string>> arrows;
  /// The arrows that lead from one copy of a layer to the next.
  std::set<Ends> carried;
};

}  // namespace dodiff
