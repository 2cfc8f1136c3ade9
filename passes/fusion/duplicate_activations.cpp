#include "passes/fusion/duplicate_activations.h"

#include <algorithm>
#include <array>
#include <map>

#include "graph/build.h"
#include "graph/support/lists.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// A smaller array stays in the caches, from which a load costs less than a function.
constexpr int64_t kLeastElementsToDrop = 1 << 17;
/// A function counts as several arithmetic ops. A formula may have one, and a few of those.
constexpr int kCostOfFunction = 8;
constexpr int kMostCostOfFormula = 15;

/// How a value follows elementwise from an array that the backward pass keeps.
struct Formula {
  ValueId source;
  int cost = 0;
};

std::optional<int> costOf(const Node& node) {
  const std::array arithmetic = {&kAdd, &kSub, &kMul, &kDiv, &kNeg, &kRelu, &kClip};
  constexpr std::array kFunctions = {"sigmoid", "tanh", "exp", "erf", "erfc"};
  if (std::ranges::count(arithmetic, node.op) > 0) return 1;
  return std::count(kFunctions.begin(), kFunctions.end(), node.op->name) > 0 ? std::optional(kCostOfFunction)
                                                                             : std::nullopt;
}

class Activations {
 public:
  Activations(const Graph& graph, const NodeTest& canFuse) : graph_(graph), uses_(graph.valueCount()) {
    for (const Node& node : graph.nodes()) {
      if (!node.origin.gradient) continue;
      const bool fuses = node.op->traits.elementwise && canFuse(graph, node);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.op->role(i) == Role::sizesOnly) continue;
        const bool isLoop = fuses && graph.type(node.inputs[i]).shape == graph.type(node.outputs[0]).shape;
        uses_[node.inputs[i]] = std::max(uses_[node.inputs[i]], isLoop ? Use::inLoops : Use::asArray);
      }
    }
    for (const ValueId output : graph.outputs()) uses_[output] = Use::asArray;
    const std::vector<bool> varies = dependsOnInputs(graph);
    for (NodeId id = 0; id < varies.size(); ++id) {
      const Node& node = graph.node(id);
      if (!varies[id] || node.origin.gradient || uses_[node.outputs[0]] == Use::asArray) continue;
      if (const std::optional<Formula> formula = formulaOf(node); formula && canFuse(graph, node))
        formulas_.emplace(node.outputs[0], *formula);
    }
  }

  Variables duplicate(const Site& site) {
    const auto hasFormula = [&](ValueId input) { return formulas_.contains(input); };
    const Node& node = site.node();
    if (!node.origin.gradient || !node.op->traits.elementwise || std::ranges::none_of(node.inputs, hasFormula))
      return {};
    return site.rebuild(mapped(node.inputs, [&](ValueId input) { return copyOf(site.graph(), input); }));
  }

 private:
  /// By the backward pass.
  enum class Use : uint8_t { none, inLoops, asArray };

  std::optional<Formula> formulaOf(const Node& node) const {
    std::optional<int> cost = costOf(node);
    const Type& type = graph_.type(node.outputs[0]);
    if (!cost || !isFloat(type.dtype) || elementCount(typicalSizes(*type.shape)) < kLeastElementsToDrop)
      return std::nullopt;
    std::optional<ValueId> source;
    int costOfOperands = 0;
    for (const ValueId input : node.inputs) {
      if (graph_.value(input).constant) continue;
      const auto known = formulas_.find(input);
      if (known == formulas_.end() && (uses_[input] == Use::none || graph_.type(input) != type)) return std::nullopt;
      const Formula part = known != formulas_.end() ? known->second : Formula{input};
      if (source.value_or(part.source) != part.source) return std::nullopt;
      source = part.source;
      costOfOperands += part.cost;
    }
    if (!source || *cost + costOfOperands > kMostCostOfFormula) return std::nullopt;
    return Formula{*source, *cost + costOfOperands};
  }

  SDVariable copyOf(Graph& graph, ValueId value) {
    if (!formulas_.contains(value)) return graph.handle(value);
    if (const auto known = copies_.find(value); known != copies_.end()) return graph.handle(known->second);
    const Node& node = graph.producer(value);
    SDVariable copy =
        applyOp(*node.op, mapped(node.inputs, [&](ValueId input) { return copyOf(graph, input); }), node.attributes);
    copies_[value] = graph.idOf(copy);
    return copy;
  }

  const Graph& graph_;
  std::vector<Use> uses_;
  std::map<ValueId, Formula> formulas_;
  std::map<ValueId, ValueId> copies_;
};

}  // namespace

void duplicateActivations(Graph& graph, const NodeTest& canFuse) {
  if (std::ranges::none_of(graph.nodes(), [](const Node& node) { return node.origin.gradient; })) return;
  Activations activations(graph, canFuse);
  rewrite(graph, std::array<Rule, 1>{[&](const Site& site) { return activations.duplicate(site); }});
}

}  // namespace dodiff
