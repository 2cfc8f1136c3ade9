#include "graph/print/folding.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "graph/print/labels.h"

namespace dodiff {
namespace {

bool isCheap(const Node& node) {
  const Traits& traits = node.op->traits;
  return node.regions.empty() && (traits.elementwise || traits.reduction || traits.movesData || node.op->view);
}

}  // namespace

/// The edges between boxes while chains are merged. Those between the forward and the backward pass do not count.
class Folding::Chains {
 public:
  explicit Chains(Folding& folding) : folding_(folding), flow_(folding.flow()), links_(flow_.vertices.size()) {
    for (const Repeat& repeat : folding.repeats_) {
      if (!isSerial(flow_, repeat)) continue;
      for (const size_t invariant : invariantsOf(flow_, repeat)) links_[folding.original(invariant)].isAuxiliary = true;
    }
    for (size_t vertex = flow_.inputCount; vertex < links_.size(); ++vertex) link(vertex);
    for (const Dataflow::Edge& output : flow_.outputs) links_[folding.original(output.source)].isExposed = true;
  }

  void merge() {
    const auto boxes = std::views::iota(flow_.inputCount, links_.size());
    for (const size_t box : boxes) {
      for (const size_t source : privateSources(box)) {
        if (links_[source].isAuxiliary && links_[source].isCheap) absorb(source, box);
      }
      const std::set<size_t> sources = mainSources({box});
      if (links_[box].isCheap && sources.size() == 1 && privateSources(box).contains(*sources.begin()))
        absorb(*sources.begin(), box);
    }
    for (const size_t box : boxes) {
      while (links_[box].isCheap && absorbCheapSources(box)) {
      }
    }
  }

 private:
  static constexpr size_t kMostOps = 24;

  struct Links {
    std::set<size_t> sources;
    std::set<size_t> readers;
    /// Whether an output or a later copy reads it.
    bool isExposed = false;
    bool isCheap = false;
    /// Whether it only prepares weights, or what all layers share.
    bool isAuxiliary = false;
  };

  void link(size_t vertex) {
    const size_t box = folding_.original(vertex);
    const Dataflow::Vertex& op = flow_.vertices[vertex];
    for (const Dataflow::Edge& edge : op.operands) {
      const size_t source = folding_.original(edge.source);
      if (folding_.carrierOf(edge.source, vertex)) {
        links_[source].isExposed = true;
      } else if (flow_.isGradient(source) == flow_.isGradient(box)) {
        links_[box].sources.insert(source);
        links_[source].readers.insert(box);
      }
    }
    if (box != vertex) return;
    links_[box].isCheap = isCheap(*op.node);
    if (links_[box].isCheap && mainSources({box}).empty()) links_[box].isAuxiliary = true;
  }

  /// What these boxes read from others that are not auxiliary.
  std::set<size_t> mainSources(const std::set<size_t>& boxes) const {
    std::set<size_t> sources;
    for (const size_t box : boxes) sources.insert(links_[box].sources.begin(), links_[box].sources.end());
    std::erase_if(sources, [&](size_t source) { return links_[source].isAuxiliary || boxes.contains(source); });
    return sources;
  }

  /// Those that only this box reads, and that may be merged into it.
  std::set<size_t> privateSources(size_t box) const {
    std::set<size_t> sources = links_[box].sources;
    std::erase_if(sources, [&](size_t source) {
      return links_[source].readers.size() > 1 || links_[source].isExposed || !folding_.areMergeable(source, box) ||
             folding_.members(source).size() + folding_.members(box).size() > kMostOps;
    });
    return sources;
  }

  /// Does so if the box then has one main source, and returns whether it did.
  bool absorbCheapSources(size_t box) {
    std::set<size_t> cluster = privateSources(box);
    std::erase_if(cluster, [&](size_t source) { return !links_[source].isCheap; });
    cluster.insert(box);
    if (cluster.size() == 1 || mainSources(cluster).size() > 1) return false;
    cluster.erase(box);
    for (const size_t source : cluster) absorb(source, box);
    return true;
  }

  void absorb(size_t source, size_t box) {
    const Links absorbed = std::exchange(links_[source], {});
    links_[box].sources.erase(source);
    links_[box].isCheap = links_[box].isCheap && absorbed.isCheap;
    for (const size_t earlier : absorbed.sources) {
      links_[box].sources.insert(earlier);
      links_[earlier].readers.erase(source);
      links_[earlier].readers.insert(box);
    }
    folding_.merge(source, box);
  }

  Folding& folding_;
  const Dataflow& flow_;
  std::vector<Links> links_;
};

Folding::Folding(const Dataflow& flow, std::vector<Repeat> repeats)
    : flow_(&flow),
      repeats_(std::move(repeats)),
      innermost_(flow.vertices.size()),
      originals_(flow.vertices.size()),
      members_(flow.vertices.size()) {
  std::iota(originals_.begin(), originals_.end(), 0);
  boxes_ = originals_;
  for (const Repeat& repeat : repeats_) {
    parents_.push_back(innermost_[repeat.begin]);
    std::ranges::fill(std::span(innermost_).subspan(repeat.begin, repeat.period), parents_.size() - 1);
  }
  for (const Repeat& repeat : repeats_ | std::views::reverse) {
    for (size_t vertex = repeat.begin; vertex < repeat.end(); ++vertex)
      originals_[vertex] = originals_[repeat.original(vertex)];
  }
  for (const size_t original : originals_) members_[original] = {original};
}

void Folding::mergeChains() { Chains(*this).merge(); }

void Folding::mergeScopes(int64_t depth) {
  std::map<std::tuple<std::string, std::optional<size_t>, bool>, size_t> latest;
  for (size_t box = flow_->inputCount; box < members_.size(); ++box) {
    const Origin origin = flow_->graph->originOf(*flow_->vertices[box].node);
    const std::string scope = scopeOf(origin.source, depth);
    if (members_[box].empty() || scope.empty()) continue;
    const auto [entry, isNew] = latest.try_emplace({scope, repeatOf(box), origin.gradient}, box);
    if (!isNew) merge(std::exchange(entry->second, box), box);
  }
}

void Folding::mergeRuns(size_t length) {
  std::vector<size_t> lastReaders(members_.size());
  for (size_t vertex = 0; vertex < members_.size(); ++vertex) {
    lastReaders[vertex] = vertex;
    for (const Dataflow::Edge& edge : flow_->vertices[vertex].operands) lastReaders[edge.source] = vertex;
  }
  // How many values are live after each vertex.
  std::vector<int64_t> widths(members_.size(), 1);
  for (const size_t reader : lastReaders) --widths[reader];
  std::partial_sum(widths.begin(), widths.end(), widths.begin());

  std::vector<size_t> boxes;
  for (size_t box = flow_->inputCount; box < members_.size(); ++box) {
    if (!members_[box].empty()) boxes.push_back(box);
  }
  for (auto first = boxes.begin(); first != boxes.end();) {
    const auto limit = first + std::min<ptrdiff_t>(boxes.end() - first, length + (length / 2));
    auto last = std::find_if(first, limit, [&](size_t box) { return !areMergeable(*first, box); }) - 1;
    if (last - first >= static_cast<ptrdiff_t>(length))
      last = std::ranges::min_element(first + (length / 2), last + 1, {}, [&](size_t box) { return widths[box]; });
    for (; first != last; ++first) merge(*first, *last);
    ++first;
  }
}

std::optional<size_t> Folding::carrierOf(size_t source, size_t reader) const {
  std::vector<size_t> around;
  for (std::optional<size_t> index = repeatOf(reader); index; index = parents_[*index]) around.push_back(*index);
  for (const size_t index : around | std::views::reverse) {
    const Repeat& repeat = repeats_[index];
    if (!repeat.holds(source)) break;
    if (repeat.copyOf(source) != repeat.copyOf(reader)) return index;
    source = repeat.original(source);
    reader = repeat.original(reader);
  }
  return std::nullopt;
}

bool Folding::areMergeable(size_t a, size_t b) const {
  return std::min(a, b) >= flow_->inputCount && repeatOf(a) == repeatOf(b) &&
         flow_->isGradient(a) == flow_->isGradient(b);
}

void Folding::merge(size_t earlier, size_t later) {
  std::vector<size_t>& members = members_[later];
  for (const size_t member : members_[earlier]) boxes_[member] = later;
  const auto added = members.insert(members.end(), members_[earlier].begin(), members_[earlier].end());
  std::inplace_merge(members.begin(), added, members.end());
  members_[earlier] = std::vector<size_t>();
}

}  // namespace dodiff
