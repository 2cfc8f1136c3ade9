#include "passes/fusion/tile_attention.h"

#include <algorithm>
#include <map>

#include "graph/support/lists.h"
#include "graph/tensor/guards.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/attention_tiles.h"
#include "passes/fusion/computed_masks.h"
#include "passes/fusion/nest_loops.h"
#include "passes/fusion/outline.h"
#include "passes/fusion/tiled_attention.h"
#include "passes/fusion/visible_keys.h"
#include "passes/rewrite/edit.h"

namespace dodiff {
namespace {

/// What one node is going to compute. Nodes that it shares with others are copied.
class TileGroup {
 public:
  TileGroup(const Graph& graph, const NodeTest& canFuse, const AttentionTiles& tiles, ValueIds results)
      : results(std::move(results)), graph_(&graph), canFuse_(&canFuse), tiles_(&tiles), masks_(graph, canFuse) {
    for (const ValueId result : this->results) add(result);
  }

  /// Not if it would both compute and read a value, which can be where there are as many keys as features.
  bool isValid() const {
    return std::ranges::none_of(operands, [&](ValueId value) { return nodes.contains(graph_->value(value).producer); });
  }

  ValueIds results;
  std::set<NodeId> nodes;
  std::set<ValueId> operands;
  bool computesMask = false;

 private:
  bool isStatistic(ValueId value) const { return value == tiles_->softmax.maximum || value == tiles_->softmax.total; }

  void add(ValueId value) {
    const Node& node = graph_->producer(value);
    if (!nodes.insert(graph_->value(value).producer).second) return;
    for (const ValueId input : node.inputs) {
      if (node.is(kMmul) && !tiles_->contains(input)) {
        addMatrix(input);
      } else if (isComputedHere(input)) {
        add(input);
      } else {
        operands.insert(input);
      }
    }
  }

  bool isComputedHere(ValueId value) {
    if (isStatistic(value)) return std::ranges::count(results, value) > 0;
    if (tiles_->contains(value)) return true;
    if (masks_.contains(value)) return computesMask = true;
    // Such as the reciprocal of the total.
    const Node& node = graph_->producer(value);
    return node.op->traits.elementwise && (*canFuse_)(*graph_, node) &&
           std::ranges::any_of(node.inputs, [&](ValueId input) { return isStatistic(input); });
  }

  void addMatrix(ValueId value) {
    const ValueId source = matrixOperand(*graph_, value, *tiles_->type.shape).value;
    const Group views =
        nodesUpTo(*graph_, {&value, 1}, [&](ValueId x) { return x == source || graph_->value(x).isKnownWhenBound(); });
    nodes.insert(views.begin(), views.end());
    operands.insert(source);
  }

  const Graph* graph_;
  const NodeTest* canFuse_;
  const AttentionTiles* tiles_;
  ComputedMasks masks_;
};

/// The product of the weights and the values. It is missing if only gradients are asked for, and those do not read it.
std::optional<ValueId> forwardResult(const Graph& graph, const AttentionTiles& tiles) {
  const ValueId first = *tiles.results.begin();
  const ValueId weights = graph.producer(first).inputs[0];
  if (!tiles.contains(weights) || graph.producer(weights).is(kPermute)) return std::nullopt;
  const auto endsForward = [&](ValueId value) { return value == tiles.softmax.weights || !tiles.contains(value); };
  const auto isMatmul = [&](NodeId id) { return graph.node(id).is(kMmul); };
  return std::ranges::any_of(nodesUpTo(graph, {&weights, 1}, endsForward), isMatmul) ? std::nullopt
                                                                                     : std::optional(first);
}

bool hasDerivatives(const Graph& graph, const AttentionTiles& tiles) {
  return tiles.results.size() > (forwardResult(graph, tiles) ? 1 : 0);
}

/// Whether it has a mask of whole matrices that would take much memory. For free sizes this adds a guard, which only
/// prompts so long fail that the tiles which the mask hides repay a second compilation.
bool hasLongMask(const Graph& graph, const NodeTest& canFuse, const AttentionTiles& tiles) {
  constexpr int64_t kMostQueries = 2048;
  ComputedMasks masks(graph, canFuse);
  const auto isMask = [&](ValueId value) { return masks.contains(beforeReshapes(graph, value)); };
  const auto readsMask = [&](ValueId tile) {
    return !tiles.products.contains(tile) && std::ranges::any_of(graph.producer(tile).inputs, isMask);
  };
  return std::ranges::any_of(tiles.values, readsMask) && isLess(kMostQueries, tiles.type.shape->rbegin()[1]) == true;
}

/// Keeps the nodes from needing each other in a circle, as second derivatives would make them.
class CycleCheck {
 public:
  explicit CycleCheck(const Graph& graph) : graph_(graph) {}

  /// Adds them, unless that closes a cycle.
  bool admits(std::span<const TileGroup> groups) {
    for (const TileGroup& group : groups) {
      for (const ValueId result : group.results) operandsOf_[result] = {group.operands.begin(), group.operands.end()};
    }
    if (std::ranges::none_of(groups, [&](const TileGroup& group) { return needsItself(group); })) return true;
    for (const TileGroup& group : groups) {
      for (const ValueId result : group.results) operandsOf_.erase(result);
    }
    return false;
  }

 private:
  bool needsItself(const TileGroup& group) const {
    std::vector<bool> isSeen(graph_.valueCount());
    for (ValueIds pending(group.operands.begin(), group.operands.end()); !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (isSeen[value]) continue;
      isSeen[value] = true;
      if (const auto fused = operandsOf_.find(value); fused != operandsOf_.end()) {
        pending.insert(pending.end(), fused->second.begin(), fused->second.end());
      } else {
        const NodeValues& inputs = graph_.producer(value).inputs;
        pending.insert(pending.end(), inputs.begin(), inputs.end());
      }
    }
    return std::ranges::any_of(group.results, [&](ValueId result) -> bool { return isSeen[result]; });
  }

  const Graph& graph_;
  std::map<ValueId, ValueIds> operandsOf_;
};

/// The forward pass, and then the derivatives if there are any.
std::vector<TileGroup> groupsOf(const Graph& graph, const NodeTest& canFuse, const AttentionTiles& tiles) {
  ValueIds forward = {tiles.softmax.maximum, tiles.softmax.total};
  ValueIds derivatives(tiles.results.begin(), tiles.results.end());
  if (const std::optional<ValueId> result = forwardResult(graph, tiles)) {
    forward.push_back(*result);
    std::erase(derivatives, *result);
  }
  std::vector<TileGroup> groups = {{graph, canFuse, tiles, forward}};
  if (!derivatives.empty()) groups.emplace_back(graph, canFuse, tiles, derivatives);
  return groups;
}

void addTiledNode(Graph& graph, GraphEdit& edit, const TileGroup& group, const ValueIds& visibleKeys) {
  const Outlined copy = outlinedCopy(graph, {group.nodes.begin(), group.nodes.end()}, group.results);
  for (const ValueId bound : visibleKeys) copy.body->addPlaceholder(graph.type(bound));
  const NodeId last = *group.nodes.rbegin();
  const ScopedValue origin(graph.origin, graph.originOf(graph.node(last)));
  const Node& node = graph.add(tiledAttention(), joined(copy.operands, visibleKeys),
                               {{"skipsKeys", !visibleKeys.empty()}}, {copy.body});
  edit.placeNewNodesBefore(last);
  for (size_t i = 0; i < group.results.size(); ++i) edit.replace(group.results[i], node.outputs[i]);
}

}  // namespace

std::vector<Shape> tileAttention(Graph& graph, const NodeTest& canFuse) {
  std::vector<Shape> scores;
  for (const AttentionTiles& tiles : findAttentionTiles(graph, canFuse)) {
    if (hasDerivatives(graph, tiles) || hasLongMask(graph, canFuse, tiles)) scores.push_back(*tiles.type.shape);
  }
  if (scores.empty()) return scores;
  exposeComputedMasks(graph, scores, canFuse);

  const std::vector<AttentionTiles> attentions = findAttentionTiles(graph, canFuse);
  CycleCheck cycles(graph);
  GraphEdit edit(graph);
  for (const AttentionTiles& tiles : attentions) {
    const std::vector<TileGroup> groups = groupsOf(graph, canFuse, tiles);
    // Without derivatives it is left to flash attention, unless that would store a mask.
    if (groups.size() == 1 && (!groups[0].computesMask || std::ranges::count(scores, *tiles.type.shape) == 0)) continue;
    if (!std::ranges::all_of(groups, &TileGroup::isValid) || !cycles.admits(groups)) continue;
    const ScopedValue origin(graph.origin, graph.originOf(graph.producer(tiles.softmax.scores)));
    const ValueIds visibleKeys = addVisibleKeys(graph, tiles);
    for (const TileGroup& group : groups) addTiledNode(graph, edit, group, visibleKeys);
  }
  edit.finish();
  return scores;
}

}  // namespace dodiff
