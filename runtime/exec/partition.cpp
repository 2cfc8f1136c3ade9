#include "runtime/exec/partition.h"

#include <algorithm>
#include <climits>
#include <map>
#include <ranges>
#include <set>

#include "graph/copy.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "ops/control_flow/scan.h"
#include "ops/support/known_ops.h"
#include "passes/specialize/specialize.h"

// Partitions are numbered. The even ones are plannable, and the odd ones are not. Each node goes into the earliest that
// its operands allow; but in a graph with gradients, a plannable one goes into the latest. As much of the forward pass
// as can be is then planned together with the backward pass, which can recompute its activations.

namespace dodiff {
namespace {

/// The partition of a value that any partition can compute for itself, from constants, variables and inputs.
constexpr int kAnyPartition = -1;

/// Whether the node is a loop whose states keep their shapes, and that stacks no outputs, whose number depends on data.
bool isLoopOfFixedSizes(const Graph& graph, const Node& node) {
  if (!node.is(kLoop) || node.outputs.size() != BodyParts(node).states + 1) return false;
  for (size_t i = 0; i + 1 < node.outputs.size(); ++i) {
    const Type& first = graph.type(node.inputs[i + 1]);
    if (!first.shape || graph.type(node.outputs[i]) != first) return false;
  }
  return true;
}

/// A region keeps the types that it was traced with, even if a constant outside has been set since. That matters to the
/// loops in it.
Region withCurrentTypes(const Graph& graph, const Node& node, const Region& region) {
  if (!anyNode(*region, [](const Graph&, const Node& inner) { return inner.is(kLoop); })) return region;
  const std::vector<Value> arguments = argumentsOf(InferContext(graph, node));
  return informedBy(*region, node.is(kIf) ? arguments : stepArguments(BodyParts(node), arguments));
}

class PartitionAssignment {
 public:
  /// `inputsHoldData` is false for a placeholder whose value will follow from sizes.
  PartitionAssignment(const Graph& graph, const std::vector<bool>& inputsHoldData)
      : graph_(graph), partitions_(graph.valueCount()), holdsData_(graph.valueCount()) {
    for (size_t i = 0; i < inputsHoldData.size(); ++i) holdsData_[graph.inputs()[i]] = inputsHoldData[i];
    for (const Node& node : graph.nodes()) {
      if (!node.is(kPlaceholder)) assign(node);
    }
    for (const ValueId output : graph.outputs()) pin(output);
  }

  int partitionOf(ValueId value) const { return partitions_[value]; }

  /// Moves each plannable node to the last partition from which all its readers can have its results.
  void sinkToReaders() {
    std::vector<int> firstReads(graph_.valueCount(), INT_MAX);
    for (const Node& node : graph_.nodes() | std::views::reverse) {
      int partition = partitions_[node.outputs[0]];
      int firstRead = INT_MAX;
      for (const ValueId output : node.outputs) {
        partition = std::max(partition, partitions_[output]);
        firstRead = std::min(firstRead, firstReads[output]);
      }
      if (partition == kAnyPartition) {
        partition = firstRead;
      } else if (partition % 2 == 0 && firstRead != INT_MAX && !node.isLeaf()) {
        partition = std::max(partition, firstRead & ~1);
        for (const ValueId output : node.outputs) partitions_[output] = partition;
      }
      for (size_t i = 0; const Role role : rolesOf(node)) {
        const ValueId input = node.inputs[i++];
        const bool waits = partition % 2 == 0 && role == Role::shape && isComputedFromData(input);
        firstReads[input] = std::min(firstReads[input], waits ? partition - 1 : partition);
      }
    }
  }

 private:
  /// Makes the value belong to one partition, from which the others get it.
  void pin(ValueId value) { partitions_[value] = std::max(partitions_[value], 0); }

  /// Whether all sizes in a region follow from those of the node's operands.
  bool fitsInPlan(const Node& node, const Graph& region) const {
    const size_t changing = node.is(kIf) ? 0 : BodyParts(node).firstCapture();
    const std::vector<bool> decides = decidesShapes(region);
    std::vector<bool> holdsData;
    for (const ValueId operand : std::span(node.inputs).last(region.inputs().size())) {
      const size_t parameter = holdsData.size();
      holdsData.push_back(parameter < changing || holdsData_[operand]);
      if (holdsData.back() && decides[region.inputs()[parameter]]) return false;
    }
    const PartitionAssignment inner(region, holdsData);
    return std::ranges::all_of(region.outputs(), [&](ValueId output) { return inner.partitionOf(output) == 0; });
  }

  bool isComputedFromData(ValueId value) const { return holdsData_[value] && !graph_.producer(value).is(kPlaceholder); }

  /// Whether the node has several size operands, and one is computed from data, like the bounds of a slice that moves
  /// with a loop. Each value of those would need a plan of its own, although the result's size may stay the same. So
  /// the node runs op by op, and one plan serves what comes after it.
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
    const auto fits = [&](const Region& region) { return fitsInPlan(node, *withCurrentTypes(graph_, node, region)); };
    if (std::ranges::all_of(node.outputs, isKnown)) return true;
    if (traits.dynamicShape && !isLoopOfFixedSizes(graph_, node)) return false;
    return traits.controlFlow ? std::ranges::all_of(node.regions, fits) : !hasMovingBounds(node);
  }

  void assign(const Node& node) {
    const bool isPlanned = isPlannable(node);
    const std::vector<Role> roles = rolesOf(node);
    int partition = kAnyPartition;
    // Not even constants make it worth running a loop while compiling.
    bool holdsData = node.is(kVariable) || node.is(kLoop);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const Role role = roles[i];
      // A size that is computed from data must be known before the plan is made, so it comes from an earlier partition.
      const bool waits = isPlanned && role == Role::shape && isComputedFromData(input);
      if (waits) pin(input);
      partition = std::max(partition, partitions_[input] + (waits ? 1 : 0));
      holdsData = holdsData || (role != Role::sizesOnly && holdsData_[input]);
    }
    // Handing a view on from the first partition would copy it.
    if (node.is(kPermute) && graph_.producer(node.inputs[0]).is(kPlaceholder)) partition = kAnyPartition;
    if (!isPlanned) {
      for (const ValueId input : node.inputs) {
        if (!graph_.producer(input).isLeaf()) pin(input);
      }
      partition = std::max(partition, 0) | 1;
      holdsData = true;
    } else if (partition % 2 == 1) {
      ++partition;
    }
    for (const ValueId output : node.outputs) {
      partitions_[output] = partition;
      holdsData_[output] = holdsData && !graph_.value(output).constant;
    }
  }

  const Graph& graph_;
  std::vector<int> partitions_;
  /// Whether a value depends on the elements of inputs or variables, and not only on sizes.
  std::vector<bool> holdsData_;
};

}  // namespace

std::vector<Partition> partitionGraph(const Graph& graph) {
  PartitionAssignment assignment(graph, std::vector(graph.inputs().size(), true));
  const auto isLater = [&](ValueId output) { return assignment.partitionOf(output) > 0; };
  if (std::ranges::none_of(graph.outputs(), isLater)) return {{true, graph.inputs(), graph.outputs()}};
  if (std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.origin.gradient; }))
    assignment.sinkToReaders();
  std::map<int, std::set<ValueId>> wanted;
  for (const ValueId output : graph.outputs()) wanted[assignment.partitionOf(output)].insert(output);

  std::vector<Partition> partitions;
  while (!wanted.empty()) {
    checkCancelled();
    const auto last = wanted.extract(std::prev(wanted.end()));
    const int partition = last.key();
    const auto isGiven = [&](ValueId value) {
      const int own = assignment.partitionOf(value);
      return graph.producer(value).is(kPlaceholder) || (own != kAnyPartition && own < partition);
    };
    const ValueIds outputs(last.mapped().begin(), last.mapped().end());
    partitions.push_back({partition % 2 == 0, reachedInputs(graph, outputs, isGiven), outputs});
    for (const ValueId input : partitions.back().inputs) {
      if (!graph.producer(input).is(kPlaceholder)) wanted[assignment.partitionOf(input)].insert(input);
    }
  }
  std::ranges::reverse(partitions);
  return partitions;
}

}  // namespace dodiff
