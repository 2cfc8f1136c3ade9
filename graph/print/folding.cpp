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

/// The edges between boxes while chains are merged. Only the forward pass takes part.
class Folding::Chains {
 public:
  explicit Chains(Folding& folding) : folding_(folding), flow_(folding.flow()), links_(flow_.vertices.size()) {
    for (const Repeat& repeat : folding.repeats_) {
      if (!isSerial(flow_, repeat)) continue;
      for (const size_t invariant : invariantsOf(flow_, repeat)) invariants_.insert(folding.original(invariant));
    }
    for (const size_t invariant : invariants_) links_[invariant].isAuxiliary = true;
    for (size_t vertex = flow_.inputCount; vertex < links_.size(); ++vertex) {
      if (!flow_.isGradient(vertex)) link(vertex);
    }
    for (const Flowchart::Edge& output : flow_.outputs) links_[folding.original(output.source)].isExposed = true;
  }

  void merge() {
    for (const size_t invariant : invariants_) absorbIndexArithmetic(invariant);
    const auto boxes = std::views::iota(flow_.inputCount, links_.size());
    for (const size_t box : boxes) {
      absorbAuxiliaries(box);
      const std::set<size_t> sources = mainSources({box});
      if (links_[box].isCheap && sources.size() == 1 && privateSources(box).contains(*sources.begin()))
        absorb(*sources.begin(), box);
    }
    for (const size_t box : boxes) {
      absorbAuxiliaries(box);
      while (links_[box].isCheap && absorbCheapSources(box)) {
      }
    }
  }

 private:
  static constexpr size_t kMostOps = 40;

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
    const Flowchart::Vertex& op = flow_.vertices[vertex];
    for (const Flowchart::Edge& edge : op.operands) {
      const size_t source = folding_.original(edge.source);
      if (folding_.carrierOf(edge.source, vertex)) {
        links_[source].isExposed = true;
      } else {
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

  void absorbAuxiliaries(size_t box) {
    for (const size_t source : privateSources(box)) {
      if (links_[source].isAuxiliary && links_[source].isCheap) absorb(source, box);
    }
  }

  /// The ops on integers and booleans that serve only this box, such as those that build a mask.
  void absorbIndexArithmetic(size_t box) {
    const auto isIndex = [&](size_t source) {
      const Flowchart::Vertex& op = flow_.vertices[source];
      return !op.weight && !isFloat(flow_.graph->type(op.node->outputs[0]).dtype);
    };
    for (;;) {
      const std::set<size_t> sources = privateSources(box);
      const auto source = std::ranges::find_if(sources, isIndex);
      if (source == sources.end()) return;
      absorb(*source, box);
    }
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
  const Flowchart& flow_;
  std::vector<Links> links_;
  std::set<size_t> invariants_;
};

Folding::Folding(const Flowchart& flow, std::vector<Repeat> repeats)
    : flow_(&flow),
      repeats_(std::move(repeats)),
      innermost_(flow.vertices.size()),
      primals_(flow.vertices.size()),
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
  std::map<std::string, size_t> forward;
  for (size_t vertex = flow.inputCount; vertex < primals_.size(); ++vertex) {
    if (!flow.isGradient(vertex)) {
      forward[sourceOf(vertex)] = vertex;
    } else if (const auto primal = forward.find(sourceOf(vertex)); primal != forward.end()) {
      primals_[vertex] = primal->second;
    }
  }
}

void Folding::mergeChains() { Chains(*this).merge(); }

void Folding::mergeGradients() {
  std::map<std::pair<std::optional<size_t>, std::string>, size_t> latest;
  for (const size_t box : boxes()) {
    if (!flow_->isGradient(box)) continue;
    const auto [entry, isNew] = latest.try_emplace({repeatOf(box), sourceOf(primalOf(box).value_or(box))}, box);
    if (!isNew) merge(std::exchange(entry->second, box), box);
  }
}

void Folding::mergeScopes(int64_t depth) {
  const std::vector<size_t> all = boxes();
  for (size_t i = 1; i < all.size(); ++i) {
    const std::string scope = scopeOf(sourceOf(all[i]), depth);
    if (!scope.empty() && scope == scopeOf(sourceOf(all[i - 1]), depth) && areMergeable(all[i - 1], all[i]))
      merge(all[i - 1], all[i]);
  }
}

void Folding::mergeRuns(size_t length) {
  std::vector<size_t> lastReaders(members_.size());
  for (size_t vertex = 0; vertex < members_.size(); ++vertex) {
    lastReaders[vertex] = vertex;
    for (const Flowchart::Edge& edge : flow_->vertices[vertex].operands) lastReaders[edge.source] = vertex;
  }
  // How many values are live after each vertex.
  std::vector<int64_t> widths(members_.size(), 1);
  for (const size_t reader : lastReaders) --widths[reader];
  std::partial_sum(widths.begin(), widths.end(), widths.begin());

  const std::vector<size_t> all = boxes();
  for (auto first = all.begin(); first != all.end();) {
    const auto limit = first + std::min<ptrdiff_t>(all.end() - first, length + (length / 2));
    auto last = std::find_if(first, limit, [&](size_t box) { return !areMergeable(*first, box); }) - 1;
    if (last - first >= static_cast<ptrdiff_t>(length))
      last = std::ranges::min_element(first + (length / 2), last + 1, {}, [&](size_t box) { return widths[box]; });
    for (; first != last; ++first) merge(*first, *last);
    ++first;
  }
}

std::optional<size_t> Folding::primalOf(size_t box) const {
  if (!primals_[box]) return std::nullopt;
  const size_t primal = boxOf(*primals_[box]);
  const auto agrees = [&](size_t member) { return primals_[member] && boxOf(*primals_[member]) == primal; };
  return std::ranges::all_of(members_[box], agrees) ? std::optional(primal) : std::nullopt;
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
  std::ranges::inplace_merge(members, added);
  members_[earlier] = std::vector<size_t>();
}

std::string Folding::sourceOf(size_t vertex) const {
  return flow_->graph->originOf(*flow_->vertices[vertex].node).source;
}

std::vector<size_t> Folding::boxes() const {
  std::vector<size_t> all;
  for (size_t box = flow_->inputCount; box < members_.size(); ++box) {
    if (!members_[box].empty()) all.push_back(box);
  }
  return all;
}

}  // namespace dodiff
