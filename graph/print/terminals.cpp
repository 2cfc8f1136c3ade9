#include "graph/print/terminals.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

#include "graph/print/labels.h"
#include "graph/support/lists.h"

namespace dodiff {
namespace {

using Boxes = std::vector<size_t>;

/// The most boxes of inputs that may feed the same boxes, and of outputs that may come from one forward box.
constexpr size_t kMostSiblings = 7;

std::string withoutDigits(std::string name) {
  std::erase_if(name, absl::ascii_isdigit);
  return name;
}

class TerminalMerger {
 public:
  TerminalMerger(Drawing& drawing, size_t fewest)
      : drawing_(drawing), fewest_(fewest), leaders_(drawing.boxes.size()), types_(drawing.boxes.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
  }

  void run() {
    std::vector<Boxes> neighbours(leaders_.size());
    for (const auto& [ends, types] : drawing_.arrows) {
      for (const auto& [box, other] : {ends, std::pair(ends.second, ends.first)}) {
        neighbours[box].push_back(other);
        types_[box] = types;
      }
    }
    // For each box, the number of the innermost frame around it, or 0.
    Boxes frames(leaders_.size());
    for (size_t number = 0; const Drawing::Frame& frame : drawing_.frames)
      std::ranges::fill(std::span(frames).subspan(frame.begin, frame.end - frame.begin), ++number);
    std::map<std::tuple<Drawing::Kind, size_t, Boxes>, Boxes> siblings;
    for (size_t box = 0; box < leaders_.size(); ++box) {
      const Drawing::Kind kind = drawing_.boxes[box].kind;
      if ((kind == Drawing::Kind::input || kind == Drawing::Kind::output) && !drawing_.boxes[box].isFolded)
        siblings[{kind, frames[box], neighbours[box]}].push_back(box);
    }
    for (const auto& [key, boxes] : siblings) {
      const auto& [kind, frame, attached] = key;
      const bool areGradients =
          kind == Drawing::Kind::output && drawing_.boxes[attached[0]].kind == Drawing::Kind::gradient;
      mergeSiblings(boxes, areGradients ? 1 : kMostSiblings);
    }
    removeMerged();
  }

 private:
  const std::string& nameOf(size_t box) const { return drawing_.boxes[box].lines[0]; }

  std::string titleOf(const Boxes& family) const {
    const std::string pattern = commonPattern(mapped(family, [&](size_t box) { return nameOf(box); }));
    return family.size() == 1 ? pattern : fmt::format("{} ×{}", pattern, family.size());
  }

  /// Leaves at `most` that many boxes.
  void mergeSiblings(const Boxes& siblings, size_t most) {
    std::map<std::pair<std::string, std::set<std::string>>, Boxes> families;
    for (const size_t box : siblings) families[{withoutDigits(nameOf(box)), types_[box]}].push_back(box);
    size_t left = 0;
    for (const auto& [key, family] : families) left += family.size() < fewest_ ? family.size() : 1;
    if (left > most && families.size() > 1) {
      const Boxes& first = families.begin()->second;
      merge(siblings, {titleOf(first), fmt::format("and {} more", siblings.size() - first.size())});
      return;
    }
    for (const auto& [key, family] : families) {
      if (family.size() >= fewest_) merge(family, {titleOf(family)});
    }
  }

  void merge(const Boxes& boxes, std::vector<std::string> lines) {
    for (const size_t box : boxes) leaders_[box] = boxes[0];
    drawing_.boxes[boxes[0]].lines = std::move(lines);
    drawing_.boxes[boxes[0]].isFolded = true;
  }

  void removeMerged() {
    Drawing merged;
    // For each box, and for the end, how many boxes before it stay.
    Boxes indices;
    for (size_t box = 0; box < leaders_.size(); ++box) {
      indices.push_back(merged.boxes.size());
      if (leaders_[box] == box) merged.boxes.push_back(std::move(drawing_.boxes[box]));
    }
    indices.push_back(merged.boxes.size());
    for (Drawing::Frame& frame : drawing_.frames)
      merged.frames.push_back({indices[frame.begin], indices[frame.end], std::move(frame.lines), frame.isRepeat});
    const auto renumbered = [&](Drawing::Ends ends) {
      return Drawing::Ends(indices[leaders_[ends.first]], indices[leaders_[ends.second]]);
    };
    for (auto& [ends, types] : drawing_.arrows) merged.arrows[renumbered(ends)].merge(types);
    for (const Drawing::Ends& ends : drawing_.carried) merged.carried.insert(renumbered(ends));
    drawing_ = std::move(merged);
  }

  Drawing& drawing_;
  size_t fewest_;
  /// For each box, the one that it becomes a part of.
  Boxes leaders_;
  std::vector<std::set<std::string>> types_;
};

}  // namespace

void mergeTerminals(Drawing& drawing, size_t fewest) { TerminalMerger(drawing, fewest).run(); }

}  // namespace dodiff
