#include "runtime/exec/stages.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/copy.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "ops/control_flow/ops.h"
#include "passes/simplify/specialize.h"

// Even stages are plannable, and odd ones are not. Each node goes into the first that it can.

namespace dodiff {
namespace {

/// The stage of a value that any stage can compute for itself, from constants and variables.
constexpr int kAnyStage = -1;

class StageAssignment {
 public:
  /// `inputsHoldData` is false for a placeholder whose value will follow from sizes.
  StageAssignment(const Graph& graph, const std::vector<bool>& inputsHoldData)
      : graph_(graph), stages_(graph.valueCount()), holdsData_(graph.valueCount()) {
    for (size_t i = 0; i < inputsHoldData.size(); ++i) holdsData_[graph.inputs()[i]] = inputsHoldData[i];
    for (const Node& node : graph.nodes()) {
      if (!node.is(kPlaceholder)) assign(node);
    }
    for (const ValueId output : graph.outputs()) pin(output);
  }

  int stageOf(ValueId value) const { return stages_[value]; }

 private:
  void pin(ValueId value) { stages_[value] = std::max(stages_[value], 0); }

  /// Whether all sizes in a region follow from those of the node's operands.
  bool fitsInPlan(const Node& node, const Graph& region) const {
    const size_t changing = node.is(kScan) ? BodyParts(node).firstCapture() : 0;
    const std::vector<bool> decides = decidesShapes(region);
    std::vector<bool> holdsData;
    for (const ValueId operand : std::span(node.inputs).last(region.inputs().size())) {
      const size_t parameter = holdsData.size();
      holdsData.push_back(parameter < changing || holdsData_[operand]);
      if (holdsData.back() && decides[region.inputs()[parameter]]) return false;
    }
    const StageAssignment inner(region, holdsData);
    return std::ranges::all_of(region.outputs(), [&](ValueId output) { return inner.stageOf(output) == 0; });
  }

  bool isComputedFromData(ValueId value) const { return holdsData_[value] && !graph_.producer(value).is(kPlaceholder); }

  /// Bounds that follow the data, as those of a window that moves with a loop, have many values for one size. So the
  /// node runs by itself, and one plan serves what comes after it.
  bool hasMovingBounds(const Node& node) const {
    if (node.op->decompose || std::ranges::count(node.op->operands, Role::shape) < 2) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.op->role(i) == Role::shape && isComputedFromData(node.inputs[i])) return true;
    }
    return false;
  }

  bool isPlannable(const Node& node) const {
    const Traits& traits = node.op->traits;
    const auto isKnown = [&](ValueId value) { return graph_.value(value).constant.has_value(); };
    const auto fits = [&](const Region& region) { return fitsInPlan(node, *region); };
    if (std::ranges::all_of(node.outputs, isKnown)) return true;
    if (traits.dynamicShape) return false;
    return traits.controlFlow ? std::ranges::all_of(node.regions, fits) : !hasMovingBounds(node);
  }

  void assign(const Node& node) {
    const bool isPlanned = isPlannable(node);
    const std::vector<Role> roles = rolesOf(node);
    int stage = kAnyStage;
    bool holdsData = node.is(kVariable);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const Role role = roles[i];
      const bool waits = isPlanned && role == Role::shape && isComputedFromData(input);
      if (waits) pin(input);
      stage = std::max(stage, stages_[input] + (waits ? 1 : 0));
      holdsData = holdsData || (role != Role::sizesOnly && holdsData_[input]);
    }
    if (!isPlanned) {
      for (const ValueId input : node.inputs) {
        if (!graph_.producer(input).isLeaf()) pin(input);
      }
      stage = std::max(stage, 0) | 1;
      holdsData = true;
    } else if (stage % 2 == 1) {
      ++stage;
    }
    for (const ValueId output : node.outputs) {
      stages_[output] = stage;
      holdsData_[output] = holdsData && !graph_.value(output).constant;
    }
  }

  const Graph& graph_;
  std::vector<int> stages_;
  /// Whether a value depends on the elements of inputs or variables, and not only on sizes.
  std::vector<bool> holdsData_;
};

}  // namespace

std::vector<StageCut> cutIntoStages(const Graph& graph) {
  const StageAssignment assignment(graph, std::vector(graph.inputs().size(), true));
  std::map<int, std::set<ValueId>> wanted;
  for (const ValueId output : graph.outputs()) wanted[assignment.stageOf(output)].insert(output);
  if (wanted.empty() || wanted.rbegin()->first == 0) return {{true, graph.inputs(), graph.outputs()}};

  std::vector<StageCut> stages;
  while (!wanted.empty()) {
    checkCancelled();
    const auto last = wanted.extract(std::prev(wanted.end()));
    const int stage = last.key();
    const auto isGiven = [&](ValueId value) {
      const int own = assignment.stageOf(value);
      return graph.producer(value).is(kPlaceholder) || (own != kAnyStage && own < stage);
    };
    const ValueIds outputs(last.mapped().begin(), last.mapped().end());
    stages.push_back({stage % 2 == 0, reachedInputs(graph, outputs, isGiven), outputs});
    for (const ValueId input : stages.back().inputs) {
      if (!graph.producer(input).is(kPlaceholder)) wanted[assignment.stageOf(input)].insert(input);
    }
  }
  std::ranges::reverse(stages);
  return stages;
}

}  // namespace dodiff
