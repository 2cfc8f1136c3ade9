#include "passes/fusion/duplicate_producers.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "graph/copy.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/fusion_levels.h"

namespace dodiff {
namespace {

/// The most nodes that are recomputed for one value: about as many instructions as a store to the outer caches costs.
constexpr size_t kMaxRecomputedNodes = 8;
/// An operand that is broadcast by at least this factor costs next to nothing to load.
constexpr int64_t kMinBroadcastFactor = 8;

/// Whether the node takes only an instruction or two.
bool isCheap(const Graph& graph, const Node& node) {
  const std::array ops = {&kAdd, &kSub, &kMul, &kNeg, &kRelu, &kWhere, &kCast};
  return std::ranges::count(ops, node.op) > 0 || graph.type(node.outputs[0]).dtype == DType::boolean;
}

/// The expression tree that recomputes a value.
struct Expression {
  /// The one full-size array that it loads, if any.
  std::optional<ValueId> source;
  size_t nodes = 0;
};

class Duplicator {
 public:
  Duplicator(const Graph& graph, const NodeTest& canFuse)
      : graph_(graph), levels_(graph, canFuse), uses_(useCounts(graph)), copier_(graph, target_) {
    expressions_.resize(graph.valueCount());
    for (NodeId id = 0; id < graph.nodes().size(); ++id) {
      const Node& node = graph.node(id);
      if (levels_.domain(id) != nullptr && hasOnlyFusibleUses(id) && isCheap(graph, node))
        expressions_[node.outputs[0]] = expressionOf(node);
    }
  }

  bool hasWork() const {
    for (NodeId id = 0; id < graph_.nodes().size(); ++id) {
      if (std::ranges::any_of(graph_.node(id).inputs, [&](ValueId input) { return recomputes(id, input); }))
        return true;
    }
    return false;
  }

  Graph run() {
    for (NodeId id = 0; id < graph_.nodes().size(); ++id) {
      const Node& node = graph_.node(id);
      ValueIds inputs = copier_(node.inputs);
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (recomputes(id, node.inputs[i])) inputs[i] = copyAt(levels_.level(id), node.inputs[i]);
      }
      copier_.bind(node.outputs, target_.addCopy(graph_, node, inputs).outputs);
    }
    target_.setOutputs(copier_(graph_.outputs()));
    return std::move(target_);
  }

 private:
  /// Whether every use of the result could be fused with it. If not, the result has to be stored anyway.
  bool hasOnlyFusibleUses(NodeId id) const {
    const ValueId result = graph_.node(id).outputs[0];
    const auto isFusible = [&](NodeId reader) { return levels_.isFusible(id, reader); };
    return std::cmp_equal(std::ranges::count_if(levels_.readers(result), isFusible), uses_[result]);
  }

  int64_t sizeOf(ValueId value) const { return elementCount(typicalSizes(graph_.type(value).shape.value())); }

  std::optional<Expression> expressionOf(const Node& node) const {
    Expression expression{.nodes = 1};
    for (const ValueId input : node.inputs) {
      const bool isSmall =
          sizeOf(input) <= sizeOf(node.outputs[0]) / kMinBroadcastFactor || graph_.value(input).constant;
      if (isSmall && !expressions_[input]) continue;
      const Expression part = expressions_[input].value_or(Expression{.source = input});
      if (expression.source && part.source && expression.source != part.source) return std::nullopt;
      expression = {expression.source ? expression.source : part.source, expression.nodes + part.nodes};
    }
    return expression.nodes <= kMaxRecomputedNodes ? std::optional(expression) : std::nullopt;
  }

  /// Whether the reader recomputes the value: it runs in a later loop, and would load no more bytes that way.
  bool recomputes(NodeId reader, ValueId value) const {
    const std::optional<Expression>& expression = expressions_[value];
    if (!expression || levels_.level(graph_.value(value).producer) == levels_.level(reader)) return false;
    return !expression->source ||
           byteSize(graph_.type(*expression->source).dtype) <= byteSize(graph_.type(value).dtype);
  }

  /// A copy of the expression for the value. All readers of one level share it.
  ValueId copyAt(size_t level, ValueId value) {
    if (const auto known = copies_.find({level, value}); known != copies_.end()) return known->second;
    const Node& node = graph_.producer(value);
    ValueIds inputs = copier_(node.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (expressions_[node.inputs[i]]) inputs[i] = copyAt(level, node.inputs[i]);
    }
    return copies_[{level, value}] = target_.addCopy(graph_, node, inputs).outputs[0];
  }

  const Graph& graph_;
  FusionLevels levels_;
  std::vector<size_t> uses_;
  std::vector<std::optional<Expression>> expressions_;
  Graph target_;
  GraphCopier copier_;
  std::map<std::pair<size_t, ValueId>, ValueId> copies_;
};

}  // namespace

void duplicateCheapProducers(Graph& graph, const NodeTest& canFuse) {
  Duplicator duplicator(graph, canFuse);
  if (duplicator.hasWork()) graph = duplicator.run();
}

}  // namespace dodiff
