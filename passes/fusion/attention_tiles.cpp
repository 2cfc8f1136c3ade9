#include "passes/fusion/attention_tiles.h"

#include <algorithm>

#include "graph/match.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/fuse_loops.h"
#include "passes/fusion/tiled_attention.h"

namespace dodiff {
namespace {

/// With no more queries or keys than these, the scores are hardly larger than the operands, and computing them twice
/// is slower.
constexpr int64_t kFewQueries = 8;
constexpr int64_t kFewKeys = 32;

/// Follows the scores to all their readers, and those back to the other matmuls that they read.
class TileSearch {
 public:
  TileSearch(const Graph& graph, const std::vector<std::vector<NodeId>>& readers, const NodeTest& canFuse,
             const SoftmaxParts& softmax)
      : graph_(graph), readers_(readers), canFuse_(canFuse), tiles_{softmax, graph.type(softmax.scores)} {}

  std::optional<AttentionTiles> run() {
    addProductsBehind(tiles_.softmax.scores);
    while (!pending_.empty()) {
      const ValueId value = pending_.back();
      pending_.pop_back();
      // These two are results of the forward pass, so anything may read them.
      if (value == tiles_.softmax.maximum || value == tiles_.softmax.total) continue;
      const auto isTaken = [&](NodeId reader) { return addReader(graph_.node(reader), value); };
      if (std::ranges::count(graph_.outputs(), value) > 0 || !std::ranges::all_of(readers_[value], isTaken) ||
          tiles_.values.size() > kMaxLoopNodes) {
        return std::nullopt;
      }
    }
    const auto readsOneTile = [&](ValueId result) {
      const NodeValues& operands = graph_.producer(result).inputs;
      return !tiles_.contains(result) && tiles_.contains(operands[0]) != tiles_.contains(operands[1]);
    };
    const bool isAttention = tiles_.contains(tiles_.softmax.weights) && !tiles_.results.empty() &&
                             std::ranges::all_of(tiles_.results, readsOneTile) &&
                             std::ranges::all_of(tiles_.results, [&](ValueId result) { return isWeighted(result); });
    return isAttention ? std::optional(tiles_) : std::nullopt;
  }

 private:
  bool hasTileShape(ValueId value) const { return graph_.type(value).shape == tiles_.type.shape; }
  bool isFusibleMap(const Node& node) const { return node.op->traits.elementwise && canFuse_(graph_, node); }

  void add(ValueId value) {
    if (tiles_.values.insert(value).second) pending_.push_back(value);
  }

  void addProductsBehind(ValueId root) {
    const auto endsSearch = [&](ValueId value) {
      return tiles_.contains(value) || !hasTileShape(value) || !isFusibleMap(graph_.producer(value));
    };
    for (const ValueId value : reachedInputs(graph_, {&root, 1}, endsSearch)) {
      if (!graph_.producer(value).is(kMmul) || graph_.type(value) != tiles_.type) continue;
      tiles_.products.insert(value);
      add(value);
    }
  }

  bool addReader(const Node& reader, ValueId value) {
    const ValueId result = reader.outputs[0];
    const bool isTransposed = graph_.producer(value).is(kPermute);
    if (reader.is(kMmul)) {
      const Shape& scores = *tiles_.type.shape;
      const Type& type = graph_.type(result);
      tiles_.results.insert(result);
      return (isTransposed || hasTileShape(value)) && type.dtype == tiles_.type.dtype &&
             std::equal(scores.begin(), scores.end() - 2, type.shape->begin(), type.shape->end() - 2);
    }
    if (isTransposed) return false;
    if (isFusibleMap(reader)) {
      if (!hasTileShape(result) && graph_.type(result).shape != graph_.type(value).shape) return false;
      for (const ValueId input : reader.inputs) addProductsBehind(input);
    } else {
      const bool isReduction = reducesRows(graph_, reader) && canFuse_(graph_, reader);
      if (graph_.type(value) != tiles_.type || !(isReduction || transposesMatrices(reader))) return false;
    }
    add(result);
    return true;
  }

  /// Whether the weights are a factor of the value. That tells attention from a classifier and its cross-entropy.
  bool isWeighted(ValueId value) const {
    std::set<ValueId> weighted = {tiles_.softmax.powers};
    const auto isFound = [&](ValueId x) { return weighted.contains(x); };
    for (const ValueId tile : tiles_.values) {
      const Node& node = graph_.producer(tile);
      const bool isSum = node.is(kAdd) || node.is(kSub);
      if (isSum ? std::ranges::all_of(node.inputs, isFound) : std::ranges::any_of(node.inputs, isFound))
        weighted.insert(tile);
    }
    return std::ranges::any_of(graph_.producer(value).inputs, isFound);
  }

  const Graph& graph_;
  const std::vector<std::vector<NodeId>>& readers_;
  const NodeTest& canFuse_;
  AttentionTiles tiles_;
  ValueIds pending_;
};

bool suitsTiles(const Type& scores) {
  const Shape& shape = *scores.shape;
  const auto isAtMost = [](const Dim& size, int64_t most) { return size.isNumber() && size.number() <= most; };
  return (scores.dtype == DType::f32 || scores.dtype == DType::f64) && shape.size() >= 2 &&
         !isAtMost(shape.rbegin()[1], kFewQueries) && !isAtMost(shape.back(), kFewKeys);
}

}  // namespace

std::vector<AttentionTiles> findAttentionTiles(const Graph& graph, const NodeTest& canFuse) {
  std::vector<AttentionTiles> found;
  std::vector<std::vector<NodeId>> readers;
  std::set<ValueId> taken;
  const auto isTaken = [&](ValueId value) { return taken.contains(value); };
  for (const Node& node : graph.nodes()) {
    const std::optional<SoftmaxParts> softmax = asRowSoftmax(graph, node.outputs[0]);
    if (!softmax || !suitsTiles(graph.type(softmax->scores))) continue;
    if (readers.empty()) readers = consumers(graph);
    std::optional<AttentionTiles> tiles = TileSearch(graph, readers, canFuse, *softmax).run();
    // The last matmul of one attention may be the first of the next.
    if (!tiles || std::ranges::any_of(tiles->values, isTaken) || std::ranges::any_of(tiles->results, isTaken)) continue;
    taken.insert(tiles->values.begin(), tiles->values.end());
    taken.insert(tiles->results.begin(), tiles->results.end());
    found.push_back(std::move(*tiles));
  }
  return found;
}

}  // namespace dodiff
