#include "runtime/stages.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/copy.h"
#include "passes/specialize.h"

// Even stages are plannable, and odd ones are not. Each node goes into the first that it can.

namespace dodiff {
namespace {

/// The stage of a value that any stage can compute for itself, from constants and variables.
constexpr int kAnyStage = -1;

bool isOnePlan(const Region& region) {
  const std::vector<StageCut> stages = cutIntoStages(*region);
  const std::vector<bool> decides = decidesShapes(*region);
  return stages.size() == 1 && stages[0].isPlannable &&
         std::ranges::none_of(region->inputs(), [&](ValueId input) { return decides[input]; });
}

/// A decomposition brings the nodes of the regions into the graph, and their cuts with them.
bool isPlannable(const Graph& graph, const Node& node) {
  const bool isKnown =
      std::ranges::all_of(node.outputs, [&](ValueId v) { return graph.value(v).constant.has_value(); });
  return isKnown ||
         (!node.op->traits.dynamicShape && (!node.op->decompose || std::ranges::all_of(node.regions, isOnePlan)));
}

class StageAssignment {
 public:
  explicit StageAssignment(const Graph& graph)
      : graph_(graph), stages_(graph.valueCount()), holdsData_(graph.valueCount()) {
    for (const Node& node : graph.nodes()) assign(node);
    for (const ValueId output : graph.outputs()) pin(output);
  }

  int stageOf(ValueId value) const { return stages_[value]; }

 private:
  void pin(ValueId value) { stages_[value] = std::max(stages_[value], 0); }

  void assign(const Node& node) {
    int stage = node.is(kPlaceholder) ? 0 : kAnyStage;
    bool holdsData = node.is(kPlaceholder) || node.is(kVariable);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const Role role = node.op->role(i);
      const bool waits = role == Role::shape && holdsData_[input] && !graph_.producer(input).is(kPlaceholder);
      if (waits) pin(input);
      stage = std::max(stage, stages_[input] + (waits ? 1 : 0));
      holdsData = holdsData || (role != Role::sizesOnly && holdsData_[input]);
    }
    if (!isPlannable(graph_, node)) {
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
  const StageAssignment assignment(graph);
  std::map<int, std::set<ValueId>> wanted;
  for (const ValueId output : graph.outputs()) wanted[assignment.stageOf(output)].insert(output);
  if (wanted.empty() || wanted.rbegin()->first == 0) return {{true, graph.inputs(), graph.outputs()}};

  std::vector<StageCut> stages;
  while (!wanted.empty()) {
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
