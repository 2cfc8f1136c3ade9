#include "runtime/diagnosis/non_finite.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "graph/evaluate.h"

namespace dodiff {
namespace {

/// The worst that a tensor holds.
enum class Level : uint8_t { finite, infinity, nan };

Level levelOf(const Tensor& tensor) {
  if (!isFloat(tensor.dataType())) return Level::finite;
  const Tensor wide = tensor.castTo(DType::f64);
  if (std::ranges::any_of(wide.values<double>(), [](double x) { return std::isnan(x); })) return Level::nan;
  return std::ranges::any_of(wide.values<double>(), [](double x) { return std::isinf(x); }) ? Level::infinity
                                                                                            : Level::finite;
}

std::string_view toString(Level level) { return level == Level::nan ? "NaN" : "an infinity"; }

/// One op-by-op run, which records the level of each value. A *source* is a node whose result is worse than all its
/// operands.
class Trace {
 public:
  Trace(const Graph& graph, std::span<const Tensor> inputs) : graph_(graph), levels_(graph.valueCount()) {
    for (size_t i = 0; i < inputs.size(); ++i) levels_[graph.inputs()[i]] = levelOf(inputs[i]);
    for (ValueId id = 0; id < levels_.size(); ++id) {
      const Value& value = graph.value(id);
      if (value.variable) levels_[id] = levelOf(value.variable->value());
      if (graph.producer(id).is(kConstant)) levels_[id] = levelOf(value.constant.value());
    }
    outputs = evaluate(graph, inputs, std::bind_front(&Trace::run, this));
  }

  /// The first source among the nodes from which such values flow to an output.
  std::optional<Finding> sourceForOutputs() const {
    std::vector<bool> matters(levels_.size());
    for (const ValueId output : graph_.outputs()) matters[output] = true;
    for (auto id = static_cast<ValueId>(levels_.size()); id-- > 0;) {
      if (!matters[id] || levels_[id] == Level::finite) continue;
      for (const ValueId input : graph_.producer(id).inputs) matters[input] = true;
    }
    return firstSource(matters);
  }

  /// An infinity in a constant may be intended, as in a mask, so constants come last.
  std::optional<Finding> firstSource(const std::vector<bool>& among) const {
    std::optional<Finding> constant;
    for (ValueId id = 0; id < levels_.size(); ++id) {
      const Node& node = graph_.producer(id);
      if (!among[id] || levels_[id] <= levelOfOperands(node)) continue;
      if (!node.is(kConstant) || levels_[id] == Level::nan) return findingAt(node, levels_[id]);
      if (!constant) constant = findingAt(node, levels_[id]);
    }
    return constant;
  }

  std::vector<Tensor> outputs;

 private:
  Level levelOfOperands(const Node& node) const {
    Level level = Level::finite;
    for (const ValueId input : node.inputs) level = std::max(level, levels_[input]);
    return level;
  }

  std::vector<Tensor> run(const Node& node, std::span<const Tensor> operands) {
    const auto runRegion = [&](const Region& region, std::span<const Tensor> arguments) {
      if (inner_.contains(&node)) return evaluate(*region, arguments);
      Trace trace(*region, arguments);
      const std::optional<Finding> found = trace.sourceForOutputs();
      if (found && !trace.isLeaf(found->node)) inner_.emplace(&node, *found);
      return std::move(trace.outputs);
    };
    std::vector<Tensor> results = evaluateNode(graph_, node, operands, runRegion);
    for (size_t i = 0; i < results.size(); ++i) levels_[node.outputs[i]] = levelOf(results[i]);
    return results;
  }

  bool isLeaf(const std::string& name) const {
    const std::optional<ValueId> value = graph_.names().find(name);
    return value && graph_.producer(*value).isLeaf();
  }

  Finding findingAt(const Node& node, Level level) const {
    if (const auto inner = inner_.find(&node); inner != inner_.end()) {
      return {inner->second.node, fmt::format("{}, within {}", inner->second.message, graph_.describe(node))};
    }
    return {graph_.originOf(node).source,
            fmt::format("{} {} {}", graph_.describe(node), node.isLeaf() ? "holds" : "makes", toString(level))};
  }

  const Graph& graph_;
  std::vector<Level> levels_;
  /// For a node with regions, the first source in them.
  std::map<const Node*, Finding> inner_;
};

}  // namespace

std::optional<Finding> findNonFinite(const Graph& graph, std::span<const Tensor> inputs) {
  const Trace trace(graph, inputs);
  if (std::optional<Finding> found = trace.sourceForOutputs()) return found;
  std::vector<bool> computed(graph.valueCount());
  for (ValueId id = 0; id < computed.size(); ++id) computed[id] = !graph.producer(id).is(kConstant);
  std::optional<Finding> harmless = trace.firstSource(computed);
  if (harmless) harmless->reachesOutputs = false;
  return harmless;
}

}  // namespace dodiff
