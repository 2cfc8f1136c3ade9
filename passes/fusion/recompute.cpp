#include "passes/fusion/recompute.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "graph/copy.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/loop_depths.h"

namespace dodiff {
namespace {

/// About as many instructions as a store to the outer caches costs.
constexpr size_t kMaxRecipeNodes = 8;
/// An operand whose elements are each used this often costs next to nothing to read.
constexpr int64_t kLeastRepeats = 8;

/// Whether it takes an instruction or two.
bool isCheap(const Graph& graph, const Node& node) {
  const std::array ops = {&kAdd, &kSub, &kMul, &kNeg, &kRelu, &kWhere, &kCast};
  return std::ranges::count(ops, node.op) > 0 || graph.type(node.outputs[0]).dtype == DType::boolean;
}

/// How to make a value again.
struct Recipe {
  /// The one large array that it needs, if any.
  std::optional<ValueId> source;
  size_t nodes = 0;
};

class Recomputer {
 public:
  Recomputer(const Graph& graph, const NodeTest& canFuse)
      : graph_(graph), depths_(graph, canFuse), uses_(useCounts(graph)), copier_(graph, target_) {
    recipes_.resize(graph.valueCount());
    for (NodeId id = 0; id < graph.nodes().size(); ++id) {
      const Node& node = graph.node(id);
      if (depths_.domain(id) && onlyLoopsRead(id) && isCheap(graph, node)) recipes_[node.outputs[0]] = recipeOf(node);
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
        if (recomputes(id, node.inputs[i])) inputs[i] = copyAt(depths_.depth(id), node.inputs[i]);
      }
      copier_.bind(node.outputs, target_.addCopy(graph_, node, inputs).outputs);
    }
    target_.setOutputs(copier_(graph_.outputs()));
    return std::move(target_);
  }

 private:
  /// Otherwise the result is stored anyway.
  bool onlyLoopsRead(NodeId id) const {
    const ValueId result = graph_.node(id).outputs[0];
    const auto isTight = [&](NodeId reader) { return depths_.isTight(id, reader); };
    return std::cmp_equal(std::ranges::count_if(depths_.readers(result), isTight), uses_[result]);
  }

  int64_t sizeOf(ValueId value) const { return elementCount(graph_.type(value).sizes()); }

  std::optional<Recipe> recipeOf(const Node& node) const {
    Recipe recipe{.nodes = 1};
    for (const ValueId input : node.inputs) {
      const bool isSmall = sizeOf(input) <= sizeOf(node.outputs[0]) / kLeastRepeats || graph_.value(input).constant;
      if (isSmall && !recipes_[input]) continue;
      const Recipe part = recipes_[input].value_or(Recipe{.source = input});
      if (recipe.source && part.source && recipe.source != part.source) return std::nullopt;
      recipe = {recipe.source ? recipe.source : part.source, recipe.nodes + part.nodes};
    }
    return recipe.nodes <= kMaxRecipeNodes ? std::optional(recipe) : std::nullopt;
  }

  bool recomputes(NodeId reader, ValueId value) const {
    const std::optional<Recipe>& recipe = recipes_[value];
    if (!recipe || depths_.depth(graph_.value(value).producer) == depths_.depth(reader)) return false;
    return !recipe->source || byteSize(graph_.type(*recipe->source).dtype) <= byteSize(graph_.type(value).dtype);
  }

  /// The value's recipe is followed once for all its readers of that depth.
  ValueId copyAt(size_t depth, ValueId value) {
    if (const auto known = copies_.find({depth, value}); known != copies_.end()) return known->second;
    const Node& node = graph_.producer(value);
    ValueIds inputs = copier_(node.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (recipes_[node.inputs[i]]) inputs[i] = copyAt(depth, node.inputs[i]);
    }
    return copies_[{depth, value}] = target_.addCopy(graph_, node, inputs).outputs[0];
  }

  const Graph& graph_;
  LoopDepths depths_;
  std::vector<size_t> uses_;
  std::vector<std::optional<Recipe>> recipes_;
  Graph target_;
  GraphCopier copier_;
  std::map<std::pair<size_t, ValueId>, ValueId> copies_;
};

}  // namespace

void recomputeCheapValues(Graph& graph, const NodeTest& canFuse) {
  Recomputer recomputer(graph, canFuse);
  if (recomputer.hasWork()) graph = recomputer.run();
}

}  // namespace dodiff
