#include "graph/print/layer_order.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "graph/print/repeats.h"
#include "graph/support/lists.h"

namespace dodiff {
namespace {

/// A post-order that follows the longest path first, so that it depends on the wiring alone and finishes a layer before
/// it begins the next. A side branch, such as a weight's gradient, follows the last op that it reads.
class DepthFirstOrder {
 public:
  /// The `invariants` come ahead of the layers, and not within the first one that reads them.
  DepthFirstOrder(const Flowchart& flow, const std::set<size_t>& invariants)
      : flow_(flow), depths_(flow.vertices.size()), places_(flow.vertices.size()) {
    measureDepths(invariants);
    for (size_t input = 0; input < flow.inputCount; ++input) append({input});
    for (const size_t invariant : invariants) append(unplacedAncestors(invariant));
    for (const size_t sink : sinks()) {
      const std::vector<size_t> branch = unplacedAncestors(sink);
      const std::optional<size_t> anchor = anchorOf(branch, invariants);
      if (anchor) {
        place(branch, *anchor);
      } else {
        append(branch);
      }
    }
  }

  std::vector<size_t> order() const {
    std::vector<size_t> order(places_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t vertex) { return *places_[vertex]; });
    return order;
  }

 private:
  /// A position on the trunk, which is shared by the side branches there, and then the time of placing.
  using Position = std::pair<size_t, size_t>;

  /// Paths from inputs count as longer than any from weights or invariants.
  void measureDepths(const std::set<size_t>& invariants) {
    std::fill_n(depths_.begin(), flow_.inputCount, depths_.size());
    for (size_t vertex = flow_.inputCount; vertex < depths_.size(); ++vertex) {
      for (const Flowchart::Edge& edge : flow_.vertices[vertex].operands) {
        if (!invariants.contains(edge.source)) depths_[vertex] = std::max(depths_[vertex], depths_[edge.source] + 1);
      }
    }
  }

  /// The ends of the forward pass and then those of the backward pass, the deepest first.
  std::vector<size_t> sinks() const {
    std::vector<bool> isRead(depths_.size());
    for (const Flowchart::Vertex& vertex : flow_.vertices) {
      for (const Flowchart::Edge& edge : vertex.operands) {
        if (flow_.isGradient(edge.source) == vertex.node->origin.gradient) isRead[edge.source] = true;
      }
    }
    std::vector<size_t> sinks;
    for (size_t vertex = flow_.inputCount; vertex < depths_.size(); ++vertex) {
      if (!isRead[vertex]) sinks.push_back(vertex);
    }
    std::ranges::stable_sort(sinks, std::greater{},
                             [&](size_t sink) { return std::pair(!flow_.isGradient(sink), depths_[sink]); });
    return sinks;
  }

  /// In post-order, with the root.
  std::vector<size_t> unplacedAncestors(size_t root) const {
    std::vector<size_t> order;
    std::set<size_t> seen;
    // Each vertex is met twice: before its operands, and after them.
    std::vector<std::pair<size_t, bool>> stack = {{root, false}};
    while (!stack.empty()) {
      const auto [vertex, isFinished] = stack.back();
      stack.pop_back();
      if (isFinished) order.push_back(vertex);
      if (places_[vertex] || !seen.insert(vertex).second) continue;
      stack.emplace_back(vertex, true);
      std::vector sources = mapped(flow_.vertices[vertex].operands, [](const auto& edge) { return edge.source; });
      std::ranges::stable_sort(sources, std::greater{}, [&](size_t source) { return depths_[source]; });
      for (const size_t source : sources | std::views::reverse) stack.emplace_back(source, false);
    }
    return order;
  }

  /// The last position on the trunk that a side branch reads. Nothing if the branch continues the trunk.
  std::optional<size_t> anchorOf(const std::vector<size_t>& branch, const std::set<size_t>& invariants) const {
    std::optional<size_t> last;
    for (const size_t vertex : branch) {
      for (const auto& [source, value] : flow_.vertices[vertex].operands) {
        if (places_[source] && (!last || places_[source] > places_[*last])) last = source;
      }
    }
    if (!last || *last < flow_.inputCount || invariants.contains(*last)) return std::nullopt;
    if (flow_.isGradient(*last) != flow_.isGradient(branch.back())) return std::nullopt;
    return places_[*last]->first;
  }

  void place(const std::vector<size_t>& vertices, size_t anchor) {
    for (const size_t vertex : vertices) places_[vertex] = {anchor, time_++};
  }

  void append(const std::vector<size_t>& vertices) {
    for (const size_t vertex : vertices) place({vertex}, time_);
  }

  const Flowchart& flow_;
  std::vector<size_t> depths_;
  std::vector<std::optional<Position>> places_;
  size_t time_ = 0;
};

/// What is left to draw: vertices and frames.
size_t foldedSize(const Flowchart& flow, const std::vector<Repeat>& repeats) {
  size_t size = flow.vertices.size() - flow.inputCount + repeats.size();
  for (const Repeat& repeat : repeats) size -= repeat.savings();
  return size;
}

/// With its folded size.
std::pair<Flowchart, size_t> inBestOrder(const Flowchart& flow) {
  // The first round finds the invariants, and the second a first layer that they had kept apart. An encoder's result is
  // an invariant of its decoder, and may take a third.
  constexpr int kRounds = 3;
  std::pair best(flow, foldedSize(flow, findRepeats(flow)));
  std::set<size_t> invariants;
  for (int round = 0; round < kRounds; ++round) {
    const std::vector<size_t> order = DepthFirstOrder(flow, invariants).order();
    const Flowchart candidate = flow.reordered(order);
    const std::vector<Repeat> repeats = findRepeats(candidate);
    if (const size_t size = foldedSize(flow, repeats); size < best.second) best = {candidate, size};
    const size_t known = invariants.size();
    for (const Repeat& repeat : repeats) {
      if (!isSerial(candidate, repeat)) continue;
      for (const size_t invariant : invariantsOf(candidate, repeat)) invariants.insert(order[invariant]);
    }
    if (invariants.size() == known) break;
  }
  return best;
}

}  // namespace

Flowchart inLayerOrder(Flowchart flow) {
  constexpr size_t kSmallEnough = 50;
  const auto [exact, exactSize] = inBestOrder(flow);
  if (exactSize <= kSmallEnough) return exact;
  flow.comparesConstants = false;
  const auto [loose, looseSize] = inBestOrder(flow);
  return 2 * looseSize <= exactSize ? loose : exact;
}

}  // namespace dodiff
