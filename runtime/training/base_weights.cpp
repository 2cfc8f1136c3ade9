#include "runtime/training/base_weights.h"

#include "graph/io/checksum.h"
#include "graph/io/files.h"
#include "graph/model/model_copy.h"

namespace dodiff {

void forEachWeight(const Graph& graph, const std::function<void(const Value&)>& visit) {
  for (const Node& node : graph.nodes()) {
    if (node.is(kVariable) || node.is(kConstant)) visit(graph.value(node.outputs[0]));
    for (const Region& region : node.regions) forEachWeight(*region, visit);
  }
}

BaseWeights& BaseWeights::operator=(const BaseWeights& other) {
  if (this == &other) return *this;
  const std::scoped_lock lock(other.mutex_);
  isFixed_ = other.isFixed_;
  entries_ = other.entries_;
  return *this;
}

BaseWeights::Key BaseWeights::keyOf(const Value& leaf) {
  if (leaf.variable) return {leaf.variable->version(), nullptr, 0};
  return {0, leaf.constant->bytes().data(), leaf.constant->bytes().size()};
}

void BaseWeights::fix(const Graph& graph) {
  if (isFixed_) return;
  forEachWeight(graph, [&](const Value& leaf) {
    entries_.try_emplace(keyOf(leaf), Entry{leaf.constant}).first->second.isBase = true;
  });
  isFixed_ = true;
}

void BaseWeights::prune(const Graph& graph) {
  if (entries_.empty()) return;
  auto earlier = std::exchange(entries_, {});
  forEachWeight(graph, [&](const Value& leaf) { entries_.insert(earlier.extract(keyOf(leaf))); });
}

bool BaseWeights::contains(const Value& leaf) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(keyOf(leaf));
  return !isFixed_ || (entry != entries_.end() && entry->second.isBase);
}

uint64_t BaseWeights::checksumOf(const Value& leaf) const {
  const std::scoped_lock lock(mutex_);
  std::optional<uint64_t>& checksum = entries_.try_emplace(keyOf(leaf), Entry{leaf.constant}).first->second.checksum;
  if (!checksum) {
    const Tensor value = contentsOf(leaf);
    checksum = dodiff::checksumOf(asText(value.bytes()));
  }
  return *checksum;
}

}  // namespace dodiff
