#include "graph/print/repeats.h"

#include <algorithm>
#include <set>

#include <absl/strings/match.h>

#include "graph/model/sharing.h"

namespace dodiff {
namespace {

/// Bounds the search's time for each vertex.
constexpr size_t kLongestPeriod = 2048;
/// A frame around less would not make a drawing simpler.
constexpr size_t kLeastSavings = 4;
/// Fewer branches, such as those for queries, keys and values, have roles of their own.
constexpr size_t kFewestBranches = 4;
/// Within a layer, two like steps are seldom more than a coincidence.
constexpr size_t kFewestInnerCopies = 3;

bool isSeparator(char c) { return c == '.' || c == '/'; }

class RepeatFinder {
 public:
  explicit RepeatFinder(const Flowchart& flow) : flow_(flow) {}

  /// Takes the repeat that saves most, and goes on before, within and after it.
  void search(size_t begin, size_t end) {
    const Repeat best = bestIn(begin, end);
    if (best.count == 1) return;
    const Repeat repeat = aligned(best, begin, end);
    search(begin, repeat.begin);
    repeats.push_back(repeat);
    searchWithin(repeat);
    search(repeat.end(), end);
  }

  std::vector<Repeat> repeats;

 private:
  /// The vertices that are like the one a period later, from `begin` up to `end`.
  struct Stretch {
    size_t begin;
    size_t end;
  };

  void searchWithin(const Repeat& repeat) {
    const ScopedValue inner(fewestCopies_, kFewestInnerCopies);
    search(repeat.begin, repeat.begin + repeat.period);
  }

  bool recurs(size_t vertex, size_t period) const {
    const Flowchart::Vertex& a = flow_.vertices[vertex];
    const Flowchart::Vertex& b = flow_.vertices[vertex + period];
    return a.signature == b.signature && (a.constants == b.constants || !flow_.comparesConstants);
  }

  Stretch stretchAround(size_t vertex, size_t period, size_t begin, size_t end) const {
    Stretch stretch{vertex, vertex};
    while (stretch.begin > begin && recurs(stretch.begin - 1, period)) --stretch.begin;
    while (stretch.end + period < end && recurs(stretch.end, period)) ++stretch.end;
    return stretch;
  }

  /// Of equal repeats the one nearest to the middle, which keeps the search shallow.
  Repeat bestIn(size_t begin, size_t end) const {
    const auto merit = [&](const Repeat& repeat) {
      return std::pair(repeat.savings(), std::min(repeat.begin - begin, end - repeat.end()));
    };
    Repeat best{begin};
    for (size_t period = 1; period <= std::min((end - begin) / 2, kLongestPeriod); ++period) {
      // A stretch of a period's length holds one of these vertices.
      for (size_t vertex = begin; vertex + period < end; vertex += period) {
        const Stretch stretch = stretchAround(vertex, period, begin, end);
        vertex = stretch.end;
        const size_t length = stretch.end - stretch.begin;
        if (length < std::max({period, best.savings(), kLeastSavings})) continue;
        for (const size_t first : {stretch.begin, stretch.begin + (length % period)}) {
          const Repeat repeat = longestWiredAlike({first, period, (length / period) + 1});
          if (isWorthwhile(repeat) && merit(repeat) > merit(best)) best = repeat;
        }
      }
    }
    return best;
  }

  bool isWorthwhile(const Repeat& repeat) const {
    return repeat.savings() >= kLeastSavings && repeat.count >= fewestCopies_ &&
           (repeat.count >= kFewestBranches || isSerial(flow_, repeat));
  }

  Repeat longestWiredAlike(const Repeat& candidate) const {
    Repeat longest{candidate.begin, candidate.period};
    for (Repeat current = longest; current.end() < candidate.end();) {
      current = continues(current) ? Repeat{current.begin, current.period, current.count + 1}
                                   : Repeat{current.end(), current.period};
      if (current.count > longest.count) longest = current;
    }
    return longest;
  }

  /// Whether the vertices after the last copy are wired as that is.
  bool continues(const Repeat& repeat) const {
    const auto areAlike = [&](const Flowchart::Edge& last, const Flowchart::Edge& next) {
      if (last.source >= repeat.begin) return next.source == last.source + repeat.period && sameResult(last, next);
      // The first copy takes from outside what the others take from the one before them.
      return next.source < (repeat.count == 1 ? repeat.end() : repeat.begin);
    };
    for (size_t vertex = repeat.end() - repeat.period; vertex < repeat.end(); ++vertex) {
      if (!std::ranges::equal(flow_.vertices[vertex].operands, flow_.vertices[vertex + repeat.period].operands,
                              areAlike))
        return false;
    }
    return true;
  }

  bool sameResult(const Flowchart::Edge& a, const Flowchart::Edge& b) const {
    const auto indexOf = [&](const Flowchart::Edge& edge) {
      const NodeValues& results = flow_.vertices[edge.source].node->outputs;
      return std::ranges::find(results, behindIdentities(*flow_.graph, edge.value)) - results.begin();
    };
    return indexOf(a) == indexOf(b);
  }

  /// Where the ops around a repeat are like its own, it may begin at several of them. This picks the likeliest start of
  /// a layer.
  Repeat aligned(const Repeat& repeat, size_t begin, size_t end) const {
    const Stretch stretch = stretchAround(repeat.begin, repeat.period, begin, end);
    const size_t earliest = std::max(stretch.begin + repeat.period, repeat.begin + 1) - repeat.period;
    const size_t latest = std::min(stretch.end - repeat.savings(), repeat.begin + repeat.period - 1);
    Repeat best = repeat;
    auto leastCost = cutCost(best);
    for (Repeat moved{earliest, repeat.period, repeat.count}; moved.begin <= latest; ++moved.begin) {
      const auto cost = cutCost(moved);
      if (cost >= leastCost || longestWiredAlike(moved).count < moved.count || !isWorthwhile(moved)) continue;
      best = moved;
      leastCost = cost;
    }
    return best;
  }

  /// How many scopes the names of the first copy's weights have in common. Names without any do not count.
  int64_t sharedScopes(const Repeat& repeat) const {
    std::optional<std::string_view> common;
    for (const Flowchart::Vertex& vertex : std::span(flow_.vertices).subspan(repeat.begin, repeat.period)) {
      if (!vertex.weight || std::ranges::none_of(vertex.weight->name, isSeparator)) continue;
      common =
          absl::FindLongestCommonPrefix(common.value_or(std::string_view(vertex.weight->name)), vertex.weight->name);
    }
    return std::ranges::count_if(common.value_or(""), isSeparator);
  }

  /// A layer's weights share a scope. It hands on few values, which many ops read, as at a residual connection, and it
  /// begins with a large weight.
  std::tuple<int64_t, size_t, int64_t, int64_t> cutCost(const Repeat& repeat) const {
    const size_t cut = repeat.begin + repeat.period;
    std::set<size_t> carried;
    int64_t readers = 0;
    for (size_t vertex = cut; vertex < cut + repeat.period; ++vertex) {
      for (const Flowchart::Edge& edge : flow_.vertices[vertex].operands) {
        if (edge.source < repeat.begin || edge.source >= cut) continue;
        carried.insert(edge.source);
        ++readers;
      }
    }
    const std::optional<Flowchart::Weight>& weight = flow_.vertices[cut].weight;
    return {-sharedScopes(repeat), carried.size(), -readers, weight ? -elementCount(weight->sizes) : 0};
  }

  const Flowchart& flow_;
  size_t fewestCopies_ = 2;
};

}  // namespace

std::vector<Repeat> findRepeats(const Flowchart& flow) {
  RepeatFinder finder(flow);
  finder.search(flow.inputCount, flow.vertices.size());
  return finder.repeats;
}

bool isSerial(const Flowchart& flow, const Repeat& repeat) {
  const auto isFromFirst = [&](const Flowchart::Edge& edge) {
    return repeat.holds(edge.source) && repeat.copyOf(edge.source) == 0;
  };
  const std::span second = std::span(flow.vertices).subspan(repeat.begin + repeat.period, repeat.period);
  return std::ranges::any_of(
      second, [&](const Flowchart::Vertex& vertex) { return std::ranges::any_of(vertex.operands, isFromFirst); });
}

std::vector<size_t> invariantsOf(const Flowchart& flow, const Repeat& repeat) {
  std::vector<size_t> invariants;
  for (size_t vertex = repeat.begin; vertex < repeat.begin + repeat.period; ++vertex) {
    const std::vector<Flowchart::Edge>& first = flow.vertices[vertex].operands;
    const std::vector<Flowchart::Edge>& last = flow.vertices[vertex + repeat.savings()].operands;
    for (size_t i = 0; i < first.size(); ++i) {
      if (first[i].source == last[i].source) invariants.push_back(first[i].source);
    }
  }
  return invariants;
}

}  // namespace dodiff
